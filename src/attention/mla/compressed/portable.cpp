// Compressed attention as a source of the portable MLA kernel. The queries are normalized and rotated in scratch, and
// the output is rotated back through scratch.
#include "attention/mla/compressed/keys.hpp"
#include "attention/mla/portable_mainloop.hpp"

namespace winnow::detail {

struct CompressedParams : CompressedInputs {
  Attention attention;  // Its cache has the layout of a decoded row, all of which is the value.

  explicit CompressedParams(const Attention& source) : CompressedInputs(*source.compressed), attention(source) {
    attention.keys.cache.layout = {CacheFormat::bf16, source.get_row_width(), 0, 1};
  }

  [[nodiscard]] WINNOW_INLINE static bool decodes_rows() { return true; }
  [[nodiscard]] WINNOW_INLINE int get_width() const { return attention.keys.cache.layout.latent; }
  [[nodiscard]] WINNOW_INLINE int get_rotary_width() const { return get_width() - rotation.first_column; }

  template <bool IsSimt>
  [[nodiscard]] std::size_t get_scratch_bytes() const {
    Arena counter;
    const PortableScratch<IsSimt> scratch(counter, attention.keys.cache.layout, decodes_rows());
    counter.allocate<float>(portable_block_heads * get_rotary_width());
    return counter.bytes();
  }
};

template <class Team>
class CompressedSource {
  using Scratch = PortableScratch<Team::is_simt>;
  using HeadValues = float[portable_block_heads];

 public:
  WINNOW_INLINE CompressedSource(const Team& team, const CompressedParams& params, const Scratch& scratch, Arena& arena,
                                 const PortableWork& work)
      : range(CompressedKeys{params.attention.keys, params}.get_slots(team, work.token, work.split)),
        team_(team),
        params_(params),
        scratch_(scratch),
        work_(work),
        rotary_output_(arena.allocate<HeadValues>(params.get_rotary_width())) {}

  [[nodiscard]] WINNOW_INLINE RowAddress find_address(unsigned offset) const {
    return get_keys().find_address(range, offset, get_keys().get_index(range, offset));
  }

  [[nodiscard]] WINNOW_INLINE const RowLayout& get_layout(int offset) const {
    return get_keys().get_layout(range, offset);
  }

  /// A barrier must follow.
  WINNOW_INLINE void transform_queries() const {
    constexpr int head_lanes = ceil_div(Team::size, portable_block_heads);
    if (range.count == 0) return;
    team_.barrier();
    const int width = params_.get_width();
    const int first_column = 2 * (team_.rank() % head_lanes);
    const int head_end = Team::is_simt ? scratch_.query_count : work_.head_count;
    for (int head = team_.rank() / head_lanes; head < head_end; head += Team::size / head_lanes) {
      const auto load = [&](int column) { return static_cast<float>(scratch_.q(head, column)); };
      float squares = 0;
      for (int column = first_column; column < width; column += 2 * head_lanes) {
        squares += load(column) * load(column) + load(column + 1) * load(column + 1);
      }
      const float mean = team_.template warp_reduce<head_lanes>(squares, Sum{}) / static_cast<float>(width);
      const float factor =
          params_.normalizes_queries && head < work_.head_count ? 1 / sqrtf(mean + params_.epsilon) : 1;
      for (int column = first_column; column < width; column += 2 * head_lanes) {
        Floats<2> pair{{load(column) * factor, load(column + 1) * factor}};
        params_.rotation.rotate_pair(pair[0], pair[1], range.position, column);
        scratch_.q.store(head, column, to_pack<bfloat16>(pair), 2);
      }
    }
  }

  WINNOW_INLINE void store(float value, int head, int column) const {
    const int offset = column - params_.rotation.first_column;
    offset < 0 ? store_final(value, head, column) : static_cast<void>(rotary_output_[offset][head] = value);
  }

  WINNOW_INLINE void finish_output() const {
    team_.barrier();
    const int first = max(params_.rotation.first_column, work_.first_group * scale_group_width);
    const int pair_count =
        (min(params_.get_width(), (work_.first_group + output_groups) * scale_group_width) - first) / 2;
    for_each_strided(team_, pair_count * work_.head_count, [&](int i) {
      const int head = i / pair_count;
      const int column = first + 2 * (i % pair_count);
      const HeadValues* values = rotary_output_ + (column - params_.rotation.first_column);
      Floats<2> pair{{values[0][head], values[1][head]}};
      if (range.count > 0) params_.rotation.rotate_pair(pair[0], pair[1], range.position, column, -1);
      store_final(pair[0], head, column);
      store_final(pair[1], head, column + 1);
    });
  }

  SlotRange range;

 private:
  [[nodiscard]] WINNOW_INLINE CompressedKeys get_keys() const { return {params_.attention.keys, params_}; }

  WINNOW_INLINE void store_final(float value, int head, int column) const {
    params_.attention.output.values.set(value, work_.split, work_.token, work_.first_head + head, column);
  }

  const Team& team_;
  const CompressedParams& params_;
  const Scratch& scratch_;
  PortableWork work_;
  HeadValues* rotary_output_;  // [column - first rotary column][head]
};

std::size_t get_compressed_scratch_bytes(const Attention& attention) {
  return CompressedParams(attention).get_scratch_bytes<true>();
}

template <class Exec>
void launch_portable_compressed_attention(const Call<Exec>& call, const Attention& attention) {
  const PortableAttentionKernel<CompressedSource, CompressedParams> kernel{
      CompressedParams(attention), get_portable_block_heads(attention.keys.cache.layout, is_simt<Exec>)};
  launch(call, "winnow::compute_compressed_attention",
         {kernel.get_team_count(), kernel.get_scratch_bytes<is_simt<Exec>>()}, kernel);
}

WINNOW_INSTANTIATE(launch_portable_compressed_attention)

}  // namespace winnow::detail
