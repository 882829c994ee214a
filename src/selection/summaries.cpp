// Region summaries: the softmax-gated mean of each 8 keys, per channel. A warp takes a token, and a lane 4 channels.
#include <winnow/index_cache.hpp>

#include "cache/index_keys.hpp"
#include "cache/token_kernel.hpp"
#include "cache/token_pooling.hpp"

namespace winnow {
namespace detail {

/// The warp of a region's first new token summarizes the region. The warp of a sequence's first new token is the only
/// one that reads the tail, so it also writes the new tail.
template <bool HasHeader>
struct SummarizeOperation {
  struct Target {
    TokenPosition location;
    int cached;
    std::uint8_t* summary;  // Null unless the token's warp summarizes a region.
  };

  PoolingInputs<HasHeader> inputs;
  Strided<const std::int32_t, 1> lengths;
  IndexKeys cache;

  WINNOW_INLINE Target target(TokenPosition& location) const {
    if (!location) return {};
    Target result{location, lengths(location.sequence), nullptr};
    const int region = location.position / region_tokens;
    if (location.position == result.cached &&
        !inputs.ring.contains(location.sequence, region * region_tokens, result.cached)) {
      location.fault = Fault::tail_overwritten;
      return result;
    }
    const bool starts_region = location.position == result.cached || location.position % region_tokens == 0;
    if (!starts_region || region == location.length / region_tokens) return result;
    result.summary = cache.codes.find_row(location.sequence, region);
    if (result.summary == nullptr) location.fault = Fault::unmapped_page;
    return result;
  }

  WINNOW_INLINE void fetch(int token, int /*item*/) const {
    prefetch_elements(inputs.values.bytes, cache.width, token);
    prefetch_elements(inputs.gates.bytes, cache.width, token);
  }

  template <class Team>
  WINNOW_INLINE Fault move(const Team& team, const Target& target, int token, int /*item*/) const {
    const auto [location, cached, summary] = target;
    if (!location) return Fault::none;
    Fault fault = Fault::none;
    const SequenceRows rows{location.sequence, cached, token - (location.position - cached)};
    if (summary != nullptr) {
      const int first = location.position / region_tokens * region_tokens;
      for (int position = first; position < cached; ++position) {
        prefetch(team, inputs.ring.get_element(location.sequence, position), 2 * cache.width * sizeof(float));
      }
      fault = summarize(team, rows, first, summary);
    }
    if (location.position != cached) return fault;
    if (team.lane() == 0) inputs.ring.update_header(location.sequence, cached, location.length);
    for (int position = inputs.ring.get_first_stored(cached, location.length); position < location.length; ++position) {
      inputs.template save_token<pooled_vector_size<Team>>(rows, position, team.lane(), Team::warp_size, [] {});
    }
    return fault;
  }

 private:
  template <class Team>
  WINNOW_INLINE Fault summarize(const Team& team, const SequenceRows& rows, int first, std::uint8_t* summary) const {
    constexpr int n = pooled_vector_size<Team>;
    const auto load = [&](bool is_gate, int i, int column) {
      return inputs.template load<n>(is_gate, rows, first + i, column, cache.width - column);
    };
    float max_gate = -infinity;
    for (int column = team.lane() * n; column < cache.width; column += Team::warp_size * n) {
      WINNOW_UNROLL_BY(1)
      for (int i = 0; i < region_tokens; ++i) {
        const Floats<n> logits = load(true, i, column);
        WINNOW_UNROLL
        for (int j = 0; j < n; ++j) max_gate = column + j < cache.width ? Max{}(max_gate, logits[j]) : max_gate;
      }
    }
    max_gate = team.warp_reduce(max_gate, Max{});
    Fault fault = Fault::none;
    for (int column = team.lane() * n; column < cache.width; column += Team::warp_size * n) {
      WeightedMeans<n> pooled;
      for (int i = 0; i < region_tokens; ++i) {
        const Floats<n> logits = load(true, i, column);
        pooled.add_token(load(false, i, column), [&](int j) { return expf(logits[j] - max_gate); });
      }
      const Floats<n> means = pooled.get_means();
      float magnitude_sum = 0;
      WINNOW_UNROLL
      for (int j = 0; j < n; ++j) magnitude_sum += fabsf(means[j]);
      // The sum can also overflow, or include a channel past the end of the row.
      if (!(magnitude_sum < infinity)) [[unlikely]] {
        WINNOW_UNROLL
        for (int j = 0; j < n; ++j) {
          if (column + j < cache.width && !(fabsf(means[j]) < infinity)) fault = Fault::non_finite_input;
        }
      }
      store_pack(summary + column, to_pack<float8_e4m3>(to_floats(to_pack<bfloat16>(means))), cache.width - column);
    }
    return fault;
  }
};

}  // namespace detail

template <class Exec>
void summarize_regions(Context<Exec>& ctx, Tensor<Exec, 2, const bfloat16, const float> keys,
                       Tensor<Exec, 2, const bfloat16, const float> gates, const RaggedBatch<Exec>& batch,
                       const SummaryCache<Exec>& cache, Tensor<Exec, 3, float> tails,
                       const IndexCacheOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "summarize_regions", options.enable_pdl);
  const std::int64_t tokens = keys.extent(0);
  const Batch device_batch = validate_batch(call, batch, tokens);
  const IndexKeys rows = validate_keys(call, cache, device_batch);
  call.require(rows.format == IndexFormat::e4m3, "cache.codes holds bfloat16, expected E4M3");
  call.writable("cache.codes", cache.codes);
  call.rows("keys", keys, {tokens, rows.width});
  call.rows("gates", gates, {tokens, rows.width});
  const std::int64_t tail_rows = clamp<std::int64_t>(tails.extent(1), region_tokens, int32_max);
  call.rows("tails", tails, {device_batch.sequences, tail_rows, 2 * rows.width});
  const auto launch_with_ring = [&]<bool HasHeader>(const TailRing<HasHeader>& ring) {
    using Input = DynamicFloatTensor<2>;
    const SummarizeOperation<HasHeader> operation{
        {Input::from_tensor(keys), Input::from_tensor(gates), rows.width, ring}, device_batch.lengths, rows};
    launch_over_tokens(call, "winnow::summarize_regions", device_batch, options.status, operation,
                       {1, std::int64_t{rows.width} * keys.element_bytes()});
  };
  if (tail_rows > region_tokens) return launch_with_ring(TailRing<true>(strided(tails), static_cast<int>(tail_rows)));
  launch_with_ring(TailRing<false>(strided(tails), region_tokens));
}

WINNOW_INSTANTIATE(summarize_regions)

}  // namespace winnow
