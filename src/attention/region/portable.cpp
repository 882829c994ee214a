// Region attention as a block-list `KvSource` of the portable main loop. It runs on the host, and on a GPU for the
// inputs that the sm80 kernel does not support. A team takes 16 heads of one row, group and split.
#include "attention/common/mainloop.hpp"
#include "attention/region/attention.hpp"

namespace winnow::detail {

template <class T>
class BlockListSource : public KvSourceDefaults {
 public:
  using Element = T;
  static constexpr int max_rows = region_block_heads;
  static constexpr int max_width = max_kv_width;

  WINNOW_INLINE BlockListSource(const RegionAttention& attention, int team)
      : attention_(attention),
        work_(attention.get_work(team)),
        query_(attention.source.load_query(work_.row, work_.group)) {}

  [[nodiscard]] WINNOW_INLINE KvFormat get_format() const {
    const KvRows& cache = attention_.source.cache;
    return {.width = cache.width,
            .logit_scale = attention_.scale * query_.scales.key,
            .value_scale = query_.fault == Fault::none ? query_.scales.value : 0,
            .is_fp8 = cache.type == KvType::fp8};
  }

  [[nodiscard]] WINNOW_INLINE const void* find_query(int row) const {
    const int head = work_.first_head + row;
    return head < attention_.heads ? attention_.q.bytes.at(work_.row, work_.group, head) : nullptr;
  }

  /// A row without keys still has one tile, so that `find_row` reports its fault.
  [[nodiscard]] WINNOW_INLINE int get_key_count() const {
    const int tiles = ceil_div(max(static_cast<int>(query_.key_count), 1), region_tile_keys);
    const std::int64_t split_tiles = ceil_div(max(tiles - work_.split, 0), attention_.split_count);
    return static_cast<int>(min<std::int64_t>(split_tiles * region_tile_keys, int32_max));
  }

  [[nodiscard]] WINNOW_INLINE KvRow find_row(int key) const {
    const RegionSource& source = attention_.source;
    const int tile = work_.split + key / region_tile_keys * attention_.split_count;
    const unsigned row_key = static_cast<unsigned>(tile) * region_tile_keys + key % region_tile_keys;
    const std::uint8_t* row =
        source.find_token_row(query_, row_key, source.load_region(work_.row, work_.group, row_key));
    return row != nullptr ? KvRow{row, row + source.cache.key_bytes()} : KvRow{};
  }

  [[nodiscard]] WINNOW_INLINE const AttentionOutput& get_output() const { return attention_.output; }
  [[nodiscard]] WINNOW_INLINE OutputIndex get_output_index(int row) const {
    return attention_.get_output_index(work_, row);
  }

 private:
  const RegionAttention& attention_;
  RegionWork work_;
  QueryRow query_;
};

TeamShape get_portable_team_shape(const KvRows& cache, const Device& device) {
  using Source = BlockListSource<bfloat16>;
  return {device.is_gpu ? get_layout_bytes<MainloopScratch<true, Source>>(cache.width)
                        : get_layout_bytes<MainloopScratch<false, Source>>(cache.width),
          MainloopKernel<Source, RegionAttention>::teams_per_sm, 1};
}

template <class Exec>
void launch_portable_region_attention(const Call<Exec>& call, const RegionAttention& attention) {
  const auto launch_type = [&]<class T>(T /*element*/) {
    launch_mainloop<BlockListSource<T>>(call, "winnow::region_attention",
                                        attention.get_teams_per_split() * attention.split_count,
                                        attention.source.cache.width, attention);
  };
  attention.q.is_float16 ? launch_type(float16{}) : launch_type(bfloat16{});
}

WINNOW_INSTANTIATE(launch_portable_region_attention)

}  // namespace winnow::detail
