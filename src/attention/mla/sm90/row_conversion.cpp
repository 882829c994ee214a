// Converts FP8 rows of widths 512 + 64 to bfloat16 (converted_rows.hpp). Thread mapping: a warp takes one row at a
// time.
#include "attention/mla/sm90/launch.hpp"
#include "launch/launch.hpp"
#include "primitives/streaming.hpp"

namespace winnow::detail {

struct ConversionResetKernel {
  static constexpr int threads = 32;

  ConvertedRows converted;

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    if (team.rank() == 0) converted.set_result(true);
  }
};

struct RowConversionKernel {
  static constexpr int threads = 512;
  static constexpr int teams_per_sm = 4;
  static constexpr int vector_size = 8;

  CacheRows cache;
  Batch batch;
  ConvertedRows converted;

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    constexpr int team_warps = Team::size / Team::warp_size;
    const Divisor& page_size = cache.table.page_size;
    bool has_failed = false;
    for (int sequence = 0, first_page = 0; sequence < max(batch.sequences, 1) && !has_failed; ++sequence) {
      const int length = get_length(sequence);
      const int page_count = ceil_div(length, page_size.value());
      has_failed = page_count > converted.page_count - first_page;
      for (int position = team.league_rank() * team_warps + team.warp(); position < length && !has_failed;
           position += team.league_size() * team_warps) {
        const std::uint8_t* row = batch ? cache.find_row(sequence, position) : cache.find_physical_row(position);
        if (batch && page_size.remainder(position) == 0 && team.lane() == 0) {
          const int column = page_size.quotient(position);
          converted.page_table[sequence * cache.table.width + column] = row != nullptr ? first_page + column : -1;
        }
        std::uint8_t* target = converted.rows + (first_page * page_size.value() + position) * ConvertedRows::row_bytes;
        if (row != nullptr) has_failed = team.ballot(!convert_row(team.lane(), row, target)) != 0;
      }
      first_page += has_failed ? 0 : page_count;
    }
    if (team.any(has_failed) && team.rank() == 0) converted.set_result(false);
  }

 private:
  /// Returns the positions that attention may read. Without a batch, the whole cache is one sequence.
  [[nodiscard]] WINNOW_DEVICE int get_length(int sequence) const {
    if (!batch) return cache.table.page_count * cache.table.page_size.value();
    const int first = batch.offsets(sequence);
    const int last = batch.offsets(sequence + 1);
    const int cached = batch.lengths(sequence);
    if (batch.get_fault(first, last, cached) != Fault::none || first == last) return 0;
    return min(cached + (last - first), cache.table.get_capacity());
  }

  /// Returns whether this lane's values are exact.
  WINNOW_DEVICE bool convert_row(int lane, const std::uint8_t* row, std::uint8_t* target) const {
    constexpr int warp_columns = 32 * vector_size;
    constexpr int vector_count = specialized_latent / warp_columns;
    const bool has_scales = cache.layout.format == CacheFormat::fp8_scaled;
    Pack<float8_e4m3, vector_size> codes[vector_count];
    float scales[vector_count];
#pragma unroll
    for (int i = 0, column = lane * vector_size; i < vector_count; ++i, column += warp_columns) {
      codes[i] = load_streamed<float8_e4m3, vector_size, true>(row + column, vector_size);
      scales[i] = has_scales ? reinterpret_cast<const float*>(row + specialized_latent)[column / scale_group_width] : 1;
    }
    // A lane has two rotary values.
    constexpr int scaled_rotary_offset = row_bytes(CacheFormat::fp8_scaled, specialized_latent, 0);
    std::uint32_t rotary;
    if (has_scales) {
      rotary = reinterpret_cast<const std::uint32_t*>(row + scaled_rotary_offset)[lane];
    } else {
      const float2 pair =
          unpack_pair<float8_e4m3>(reinterpret_cast<const std::uint16_t*>(row + specialized_latent)[lane]);
      rotary = pack_pair<bfloat16>(pair.x, pair.y);
    }
    reinterpret_cast<std::uint32_t*>(target + sizeof(bfloat16) * specialized_latent)[lane] = rotary;

    bool is_exact = true;
#pragma unroll
    for (int i = 0; i < vector_count; ++i) {
      Floats<vector_size> values = to_floats(codes[i]);
#pragma unroll
      for (float& value : values.values) {
        value *= scales[i];
        // A NaN stays one, but an infinity may be an overflow.
        is_exact &= isnan(value) || (bit_cast<std::uint32_t>(value) << 16 == 0 && !isinf(value));
      }
      store_pack<true>(target + sizeof(bfloat16) * (i * warp_columns + lane * vector_size), to_pack<bfloat16>(values));
    }
    return is_exact;
  }
};

template <class Exec>
void launch_row_conversion(const Call<Exec>& call, const KeySource& keys, const ConvertedRows& converted) {
  launch_extended(call, "winnow::sparse_mla_attention::reset_conversion", {1}, ConversionResetKernel{converted});
  launch_extended(call, "winnow::sparse_mla_attention::convert_rows",
                  {RowConversionKernel::teams_per_sm * call.device().sm_count},
                  RowConversionKernel{keys.cache, keys.batch, converted});
}

WINNOW_FUNCTION_INSTANCE(launch_row_conversion, Kokkos::Cuda)

}  // namespace winnow::detail
