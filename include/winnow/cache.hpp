// The paged cache of latent attention: one row per token and layer, C latent values followed by R rotary ones.
#pragma once

#include <winnow/batch.hpp>
#include <winnow/context.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

namespace winnow {

enum class CacheFormat {
  fp8,         ///< C + R E4M3 codes of value / scale, with one scale for the whole cache.
  fp8_scaled,  ///< C E4M3 codes, a float scale for each 128 of them, then R bfloat16 values.
  bf16,        ///< C + R bfloat16 values.
  fp8_ue8m0,   ///< C E4M3 codes, then R bfloat16 values. `scales` has a UE8M0 byte for each 64 codes.
  mxfp8,       ///< C + R E4M3 codes. `scales` has a UE8M0 byte for each 32.
  nvfp4,       ///< C + R E2M1 codes, the even one in the low half of a byte. `scales` has an E4M3 code for each 16.
};

const char* name(CacheFormat format);

/// The codes of an `fp8_scaled` row that share a scale.
inline constexpr int scale_group_width = 128;
/// The largest C + R.
inline constexpr int max_row_width = 2048;

/// The bytes of a row in `PagedCache::storage`: 576, 656 and 1152 for the first three formats at the default widths.
constexpr int row_bytes(CacheFormat format, int latent_width = 512, int rotary_width = 64) {
  if (format == CacheFormat::fp8 || format == CacheFormat::mxfp8) return latent_width + rotary_width;
  if (format == CacheFormat::bf16) return 2 * (latent_width + rotary_width);
  if (format == CacheFormat::fp8_ue8m0) return latent_width + 2 * rotary_width;
  if (format == CacheFormat::nvfp4) return (latent_width + rotary_width) / 2;
  return latent_width + 4 * ((latent_width + scale_group_width - 1) / scale_group_width) + 2 * rotary_width;
}

/// The codes that share a byte of `PagedCache::scales`, or 0 if the format has none.
constexpr int get_scale_block_width(CacheFormat format) {
  return format == CacheFormat::fp8_ue8m0 ? 64
         : format == CacheFormat::mxfp8   ? 32
         : format == CacheFormat::nvfp4   ? 16
                                          : 0;
}

/// The bytes of a row in `PagedCache::scales`. Zeros pad those of `fp8_ue8m0` to a multiple of 8.
constexpr int get_row_scale_bytes(CacheFormat format, int latent_width, int rotary_width) {
  const int block_width = get_scale_block_width(format);
  if (format == CacheFormat::fp8_ue8m0) return (latent_width / block_width + 7) / 8 * 8;
  return block_width > 0 ? (latent_width + rotary_width) / block_width : 0;
}

/// One layer of a paged cache.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct PagedCache {
  /// [pages, layers, P, row], where the last axis is contiguous and spans `row_bytes`. It may be const, except for the
  /// ops that write it.
  Tensor<Exec, 4, const std::uint8_t, const float8_e4m3, const bfloat16> storage;
  /// [B, max_pages]. An entry outside 0..pages-1 is unmapped. Physical indices need no table.
  OffsetTensor<Exec, 2> page_table{};
  CacheFormat format = CacheFormat::fp8_scaled;
  int layer = 0;
  float scale = 1.0F;      ///< Of the `fp8` format.
  int latent_width = 512;  ///< C
  int rotary_width = 64;   ///< R
  /// [pages, layers, P, `get_row_scale_bytes`], where the last axis is contiguous, for the formats that have it.
  Tensor<Exec, 4, const std::uint8_t> scales{};
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct CacheOptions {
  Status<Exec> status{};  ///< [T]
  bool enable_pdl = true;
};

/// Encodes `rows [T, C + R]` and stores each at its token's position. The lengths stay as they are.
/// Faults, which write nothing for that row: `unmapped_page`, `position_out_of_range` and `bad_offsets`. An infinite
/// value that the `fp8` format saturates is a `non_finite_input`.
template <class Exec>
void append(Context<Exec>& ctx, Tensor<Exec, 2, const bfloat16, const float> rows, const RaggedBatch<Exec>& batch,
            const PagedCache<Exec>& cache, const CacheOptions<Exec>& options = defaults);

/// Decodes into `rows [T, C + R]` the cache rows that `append` writes for the same batch. Padding gives zeros, and so
/// do the faults of `append`.
template <class Exec>
void read(Context<Exec>& ctx, const PagedCache<Exec>& cache, const RaggedBatch<Exec>& batch,
          Tensor<Exec, 2, bfloat16, float> rows, const CacheOptions<Exec>& options = defaults);

}  // namespace winnow
