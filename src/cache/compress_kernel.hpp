// Softmax-gated pooling of `ratio` tokens into one cache row, then RMSNorm, RoPE and quantization. A window's rows are
// the case of one token.
//
// Thread mapping: a team of 128 threads takes up to 4 tokens, and writes the rows that they complete. A thread pools 4
// channels into scratch, and encodes 16.
#pragma once

#include "cache/block_codec.hpp"
#include "cache/compressor_tokens.hpp"
#include "cache/key_codec.hpp"
#include "cache/tail_rotation.hpp"
#include "primitives/pending_floats.hpp"

namespace winnow::detail {

struct Compression : CompressorTokens {
  int width;  // D
  Divisor ratio;
  Strided<const float, 2> position_bias;  // Optional, like the next and `latent`.
  Strided<const float, 1> gamma;
  float epsilon;
  TailRotation rotation;
  int rotary_end;  // The rotary values are those from `rotation.first_column` to before this.
  bool has_half_split_pairs;
  DynamicFloatTensor<2> latent{};
  CacheRows cache{};
  Strided<float, 2> key_scales{};  // Of an E4M3 index cache.
  bool uses_key_encoder = false;   // For an E4M3 or MXFP4 index cache, whose rows have no layout.
  bool applies_hadamard = false;
  FaultSink faults{};

  [[nodiscard]] std::size_t get_scratch_bytes() const {
    return location_bytes + 2 * sizeof(float) * round_up(width, codec_width);
  }
  [[nodiscard]] bool has_aligned_inputs() const {
    return width % 4 == 0 && rows_aligned(values.bytes, 8) && rows_aligned(gates.bytes, 8) &&
           rows_aligned(ring.get_rows(), 8) && rows_aligned(position_bias, 8);
  }
};

template <bool Aligned>
struct CompressKernel : Compression {
  static constexpr int threads = 128;
  static constexpr int teams_per_sm = 4;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    for_each_token(team, [&](int token, const TokenPosition& location) {
      Fault fault = location.fault;
      if (location && ratio.remainder(location.position + 1) == 0) fault = write_row(team, token, location);
      if (fault != Fault::none) [[unlikely]] {
        faults.report(token, fault);
      }
    });
  }

 private:
  /// Returns this thread's fault.
  template <class Team>
  WINNOW_INLINE Fault write_row(const Team& team, int token, const TokenPosition& location) const {
    const int row = ratio.quotient(location.position);
    const int start = row * ratio.value();
    const int first = input_width > width ? max(start - ratio.value(), 0) : start;
    if (start >= rotation.position_limit) return Fault::position_out_of_range;
    if (Team::is_simt) prefetch_row_inputs(team, location.sequence, row, start);

    // The checks follow the pooling, so that their loads overlap its own.
    auto* pooled = reinterpret_cast<float*>(team.scratch() + location_bytes);
    float* rounded = pooled + round_up(width, codec_width);
    pool_tokens(team, token, location, first, start, pooled);
    const RowAddress address = cache.find_address(location.sequence, row);
    if (!ring.contains(location.sequence, first, batch.lengths(location.sequence))) return Fault::tail_overwritten;
    if (address.data == nullptr) return Fault::unmapped_page;
    team.barrier();
    const Fault fault = transform_row(team, token, start, pooled, rounded);
    team.barrier();
    const DynamicFloatTensor<1> row_values{{reinterpret_cast<std::uint8_t*>(rounded), {sizeof(float)}}, true};
    if (!uses_key_encoder) {
      const auto load_values = [&](int column) { return row_values.load<codec_width>(width - column, column); };
      for_each_strided(team, ceil_div(width, codec_width),
                       [&](int i) { BlockCodec(cache.layout).encode(address, i * codec_width, load_values); });
    } else if (team.warp() == 0) {
      const float scale = KeyEncoder{width, applies_hadamard, min_block_scale}.encode(team, row_values, address).first;
      if (key_scales && team.lane() == 0)
        key_scales(cache.table.find_page(location.sequence, row), cache.table.get_slot(row)) = scale;
    }
    return fault;
  }

  /// Prefetches what is read after the pooling.
  template <class Team>
  WINNOW_INLINE void prefetch_row_inputs(const Team& team, int sequence, int row, int position) const {
    const int column = 8 * team.rank();
    if (gamma && column < width) prefetch_into_l1(gamma.at(column));
    if (column < rotary_end - rotation.first_column) prefetch_into_l1(rotation.table.bytes.at(position, column));
    if (team.rank() > 0) return;
    if (input_width > width || ratio.value() > 1) prefetch_into_l1(ring.get_header(sequence));
    if (row < cache.table.get_capacity())
      prefetch_into_l1(cache.table.entries.at(sequence, cache.table.page_size.quotient(row)));
  }

  /// An online softmax over the tokens from position `first` on, whose loads start 4 tokens at a time. The tokens
  /// before `start` are the overlap, and give their first D columns.
  template <class Team>
  WINNOW_INLINE void pool_tokens(const Team& team, int token, const TokenPosition& location, int first, int start,
                                 float* pooled) const {
    constexpr int n = pooled_vector_size<Team>;
    constexpr int depth = 4;
    using Pending = PendingFloats<n, Aligned>;
    const SequenceRows rows = get_sequence_rows(token, location);
    constexpr int value_row = 0;
    constexpr int gate_row = 1;
    constexpr int bias_row = 2;
    WINNOW_UNROLL_BY(1)
    for (int channel = n * team.rank(); channel - n * team.lane() < width; channel += n * Team::size) {
      const int count = width - channel;
      const int offset = count > 0 ? channel : 0;  // The lanes past the row take part in the shuffles.
      WeightedMeans<n> means;
      Floats<n> maxima;
      WINNOW_UNROLL
      for (float& maximum : maxima.values) maximum = -infinity;
      WINNOW_UNROLL_BY(1)
      for (int remaining = location.position + 1 - first; remaining > 0; remaining -= depth) {
        const int base = location.position + 1 - remaining;
        // Lane 4 i + kind finds a row of token i. The values stand in for a kind that is absent.
        const auto exists = [&](int kind, int i) {
          return kind == bias_row ? static_cast<bool>(position_bias) : i < rows.cached - base || gates.bytes;
        };
        const auto find_row = [&](int kind, int i) {
          const int position = base + i;
          const int column = position < start ? 0 : input_width - width;
          const void* row = find_element(kind == gate_row && exists(kind, i), rows, position, column);
          if (kind == bias_row && position_bias)
            row = position_bias.at(position - (position < start ? first : start), column);
          return reinterpret_cast<std::uintptr_t>(row);
        };
        const std::uintptr_t lane_row = find_row(team.lane() % 4, min(team.lane() / 4, remaining - 1));
        Pending loaded[depth][3];
        WINNOW_UNROLL
        for (int i = 0; i < depth; ++i) {
          const int member = min(i, remaining - 1);
          const bool is_saved = member < rows.cached - base;
          const bool are_floats[] = {is_saved || values.is_float, is_saved || gates.is_float,
                                     static_cast<bool>(position_bias)};
          WINNOW_UNROLL
          for (int kind = 0; kind < 3; ++kind) {
            const std::uintptr_t row = Team::is_simt ? team.shuffle(lane_row, 4 * i + kind) : find_row(kind, member);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle moves an address as an integer.
            loaded[i][kind] = Pending(reinterpret_cast<const void*>(row), offset, count, are_floats[kind]);
          }
        }
        const Floats<n> old_maxima = maxima;
        Floats<n> logits[depth];
        WINNOW_UNROLL
        for (int i = 0; i < depth; ++i) {
          const Floats<n> gate = exists(gate_row, i) ? loaded[i][gate_row].get_values() : Floats<n>{};
          const Floats<n> bias = exists(bias_row, i) ? loaded[i][bias_row].get_values() : Floats<n>{};
          WINNOW_UNROLL
          for (int j = 0; j < n; ++j) {
            logits[i][j] = i < remaining ? gate[j] + bias[j] : -infinity;
            maxima[j] = Max{}(maxima[j], logits[i][j]);
          }
        }
        // While all logits are -inf, the weights are 0. If they are so to the end, the mean is NaN.
        const float floor = remaining > depth ? std::numeric_limits<float>::lowest() : -infinity;
        const auto get_weight = [&](float logit, int j) { return fast_exp2((logit - max(maxima[j], floor)) * log2_e); };
        for (int j = 0; j < n; ++j) means.rescale(j, get_weight(old_maxima[j], j));
        WINNOW_UNROLL
        for (int i = 0; i < depth; ++i)
          means.add_token(i < remaining ? loaded[i][value_row].get_values() : Floats<n>{},
                          [&](int j) { return get_weight(logits[i][j], j); });
      }
      if (count > 0) store_pack(pooled + channel, to_pack<float>(means.get_means()));
    }
  }

  /// Normalizes, rotates and rounds. A thread takes pairs of values, and returns its fault.
  template <class Team>
  WINNOW_INLINE Fault transform_row(const Team& team, int token, int position, const float* pooled,
                                    float* rounded) const {
    float squares = 0;
    for (int i = team.lane(); gamma && i < width; i += Team::warp_size) squares = fmaf(pooled[i], pooled[i], squares);
    const float inverse_rms = 1 / sqrtf(team.warp_reduce(squares, Sum{}) / static_cast<float>(width) + epsilon);
    Fault fault = Fault::none;
    for_each_strided(team, ceil_div(width, 2), [&](int pair) {
      const bool is_rotary = rotation.first_column <= 2 * pair && 2 * pair < rotary_end;
      const bool is_split = is_rotary && has_half_split_pairs;
      const int first = is_split ? pair + rotation.first_column / 2 : 2 * pair;
      const int distance = is_split ? (rotary_end - rotation.first_column) / 2 : 1;
      Floats<2> result{};
      for (int j = 0; j < 2 && first + j * distance < width; ++j) {
        const int column = first + j * distance;
        result[j] = gamma ? pooled[column] * inverse_rms * gamma(column) : pooled[column];
        if (latent.bytes) latent.set(result[j], token, column);
      }
      if (is_rotary) rotation.rotate_pair(result[0], result[1], position, 2 * pair);
      result = to_floats(to_pack<bfloat16>(result));
      fault = max(fault, check_finite(result));
      rounded[first] = result[0];
      rounded[first + distance] = result[1];
    });
    return fault;
  }
};

}  // namespace winnow::detail
