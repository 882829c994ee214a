// Sparse MLA as a source of the portable kernel.
#include "attention/mla/portable_mainloop.hpp"

namespace winnow::detail {

struct SparseParams {
  Attention attention;

  [[nodiscard]] WINNOW_INLINE bool decodes_rows() const { return attention.keys.cache.layout.has_block_scales(); }
};

template <class Team>
class SparseSource {
 public:
  WINNOW_INLINE SparseSource(const Team& team, const SparseParams& params,
                             const PortableScratch<Team::is_simt>& /*scratch*/, Arena& /*arena*/,
                             const PortableWork& work)
      : range(params.attention.keys.get_slots(team, work.token, work.split)),
        attention_(params.attention),
        work_(work) {}

  [[nodiscard]] WINNOW_INLINE RowAddress find_address(unsigned offset) const {
    const KeySource& keys = attention_.keys;
    int index = keys.get_index(range, offset);
    if (keys.biases) index = KeyBiases{keys.mask.stored, range, work_.first_head, work_.head_count}.filter_index(index);
    return keys.find_address(range, offset, index);
  }

  [[nodiscard]] WINNOW_INLINE const RowLayout& get_layout(int /*offset*/) const { return attention_.keys.cache.layout; }
  WINNOW_INLINE void transform_queries() const {}
  WINNOW_INLINE void store(float value, int head, int column) const {
    attention_.output.values.set(value, work_.split, work_.token, work_.first_head + head, column);
  }
  WINNOW_INLINE void finish_output() const {}

  SlotRange range;

 private:
  const Attention& attention_;
  PortableWork work_;
};

std::size_t get_portable_scratch_bytes(const Attention& attention) {
  if (attention.compressed) return get_compressed_scratch_bytes(attention);
  return get_layout_bytes<PortableScratch<true>>(attention.keys.cache.layout, SparseParams{attention}.decodes_rows());
}

template <class Exec>
void launch_portable_attention(const Call<Exec>& call, const Attention& attention) {
  if (attention.compressed) return launch_portable_compressed_attention(call, attention);
  if constexpr (is_simt<Exec>) {
    if (attention.fits_sm80_kernel()) return launch_sm80_attention(call, attention);
  }
  const PortableAttentionKernel<SparseSource, SparseParams> kernel{
      {attention}, get_portable_block_heads(attention.keys.cache.layout, is_simt<Exec>)};
  const std::size_t bytes =
      get_layout_bytes<PortableScratch<is_simt<Exec>>>(attention.keys.cache.layout, kernel.decodes_rows());
  launch(call, "winnow::sparse_mla_attention", {kernel.get_team_count(), bytes}, kernel);
}

WINNOW_INSTANTIATE(launch_portable_attention)

}  // namespace winnow::detail
