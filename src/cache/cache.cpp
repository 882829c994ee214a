#include <winnow/cache.hpp>

#include <array>

#include "cache/block_codec.hpp"
#include "cache/token_kernel.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow {
namespace detail {

enum class Direction { append, read };

/// A work item is one quantization group of a row.
template <Direction Mode>
struct RowTransfer {
  using Target = std::uint8_t*;

  DynamicFloatTensor<2> values;
  CacheRows cache;

  WINNOW_INLINE Target target(TokenPosition& position) const {
    std::uint8_t* row = cache.find_token_row(position);
    if (Mode == Direction::read && row != nullptr) {
      const RowLayout& layout = cache.layout;
      prefetch_elements<1>({row, {1}}, row_bytes(layout.format, layout.latent, layout.rotary), 0);
    }
    return row;
  }

  WINNOW_INLINE void fetch(int token, int item) const {
    const QuantizationGroup group = cache.layout.get_group(item);
    if (Mode == Direction::append) prefetch_elements(values.bytes, group.width, token, group.column);
  }

  template <class Team>
  WINNOW_INLINE Fault move(const Team& team, Target row, int token, int item) const {
    constexpr int n = lane_vector_size<Team>;
    const QuantizationGroup group = cache.layout.get_group(item);
    const int column = group.column + team.lane() * n;
    const int count = group.width - team.lane() * n;
    if constexpr (Mode == Direction::read) {
      values.store(row ? decode_group(team, cache.layout, group, row) : Floats<n>{}, count, token, column);
    } else if (row != nullptr) {
      return encode_group(team, cache.layout, group, row, values.template load<n>(count, token, column));
    }
    return Fault::none;
  }
};

/// The same for the formats with block scales. A work item is a whole row.
template <Direction Mode>
struct BlockRowTransfer {
  using Target = RowAddress;

  DynamicFloatTensor<2> values;
  CacheRows cache;
  int width;

  WINNOW_INLINE Target target(TokenPosition& position) const {
    return cache.find_token_row(position) ? cache.find_address(position.sequence, position.position) : RowAddress{};
  }

  WINNOW_INLINE void fetch(int token, int /*item*/) const {
    if (Mode == Direction::append) prefetch_elements(values.bytes, width, token);
  }

  template <class Team>
  WINNOW_INLINE Fault move(const Team& team, Target row, int token, int /*item*/) const {
    const BlockCodec codec(cache.layout);
    for (int column = team.lane() * codec_width; column < width; column += Team::warp_size * codec_width) {
      if constexpr (Mode == Direction::read) {
        values.store(row.data ? codec.decode(row, column) : CodecValues{}, width - column, token, column);
      } else if (row.data != nullptr) {
        codec.encode(row, column, [&](int i) { return values.template load<codec_width>(width - i, token, i); });
      }
    }
    return Fault::none;
  }
};

template <Direction Mode, class Exec, class Rows>
void transfer_rows(const Call<Exec>& call, const char* label, const Rows& rows, const RaggedBatch<Exec>& batch,
                   const PagedCache<Exec>& cache, const CacheOptions<Exec>& options) {
  const std::int64_t tokens = rows.extent(0);
  const Batch validated = validate_batch(call, batch, tokens);
  const CacheRows cache_rows = validate_cache(call, cache, validated);
  const int width = cache.latent_width + cache.rotary_width;
  call.rows("rows", rows, {tokens, width});
  const auto values = DynamicFloatTensor<2>::from_tensor(rows);
  const std::int64_t bytes = width * rows.element_bytes();
  if (cache_rows.layout.has_block_scales()) {
    return launch_over_tokens(call, label, validated, options.status, BlockRowTransfer<Mode>{values, cache_rows, width},
                              {1, bytes});
  }
  launch_over_tokens(call, label, validated, options.status, RowTransfer<Mode>{values, cache_rows},
                     {cache_rows.layout.group_count(), bytes});
}

}  // namespace detail

const char* name(CacheFormat format) {
  constexpr std::array names{"fp8", "fp8_scaled", "bf16", "fp8_ue8m0", "mxfp8", "nvfp4"};
  const auto index = static_cast<std::size_t>(format);
  return index < names.size() ? names[index] : "unknown";
}

template <class Exec>
void append(Context<Exec>& ctx, Tensor<Exec, 2, const bfloat16, const float> rows, const RaggedBatch<Exec>& batch,
            const PagedCache<Exec>& cache, const CacheOptions<Exec>& options) {
  const detail::Call call(ctx, "append", options.enable_pdl);
  detail::check_writable(call, cache);
  detail::transfer_rows<detail::Direction::append>(call, "winnow::append", rows, batch, cache, options);
}

template <class Exec>
void read(Context<Exec>& ctx, const PagedCache<Exec>& cache, const RaggedBatch<Exec>& batch,
          Tensor<Exec, 2, bfloat16, float> rows, const CacheOptions<Exec>& options) {
  detail::transfer_rows<detail::Direction::read>(detail::Call(ctx, "read", options.enable_pdl), "winnow::read", rows,
                                                 batch, cache, options);
}

WINNOW_INSTANTIATE(append)
WINNOW_INSTANTIATE(read)

}  // namespace winnow
