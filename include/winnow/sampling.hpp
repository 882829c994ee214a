// Top-k and top-p sampling. Every back end gives the same token; docs/sampling.md has the exact rules.
//
// An inactive row gives token -1. So do the faults `bad_setting` and `nothing_to_sample`.
#pragma once

#include <winnow/context.hpp>
#include <winnow/frequency.hpp>
#include <winnow/per_row.hpp>
#include <winnow/random.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

#include <cstddef>
#include <cstdint>

namespace winnow {

inline constexpr int max_vocab = 1 << 24;
/// The largest k for which a row's top-k entries are sorted, and so can be returned.
inline constexpr int max_slab_entries = 1024;

/// [B]: nonzero for the rows in use. Absent means all.
template <class Exec>
using ActiveRows = Tensor<Exec, 1, const bool, const std::uint8_t>;

/// Each row's k largest entries, by descending value and then ascending index. Every member is an optional output.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct Slab {
  Tensor<Exec, 2, float> values{};  ///< [B, >= k]
  IndexOutput<Exec, 2> indices{};   ///< [B, >= k]
  IndexOutput<Exec, 1> counts{};    ///< [B]
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct ProbsOptions {
  int top_k_max = 0;                    ///< Bounds a per-row k, or 0. Up to 1024 it selects the faster kernel.
  Slab<Exec> slab{};                    ///< Entries past a row's count are left alone.
  Tensor<Exec, 2, float> renorm_out{};  ///< [B, >= k] output in slab order: value / kept mass, or 0 if dropped.
  ActiveRows<Exec> active{};
  bool enable_pdl = true;  ///< Permits programmatic dependent launch.
  Status<Exec> status{};   ///< [B]
};

/// Draws `tokens [B]` from `probs [B, vocab]`, whose rows need not sum to 1: keeps the `top_k` largest entries (0 or -1
/// for all), then the fewest of those that hold `top_p` of their mass. NaN and negative values count as 0.
template <class Exec>
void top_k_top_p_sampling_from_probs(Context<Exec>& ctx, FloatTensor<Exec, 2> probs,
                                     const PerRow<Exec, std::int32_t>& top_k, const PerRow<Exec, float>& top_p,
                                     const RandomSource<Exec>& random, IndexOutput<Exec, 1> tokens,
                                     const ProbsOptions<Exec>& options = defaults);

/// The same, with the context's own generator.
template <class Exec>
void top_k_top_p_sampling_from_probs(Context<Exec>& ctx, FloatTensor<Exec, 2> probs,
                                     const PerRow<Exec, std::int32_t>& top_k, const PerRow<Exec, float>& top_p,
                                     IndexOutput<Exec, 1> tokens, const ProbsOptions<Exec>& options = defaults) {
  top_k_top_p_sampling_from_probs(ctx, probs, top_k, top_p, RandomSource<Exec>{}, tokens, options);
}

template <class Exec = Kokkos::DefaultExecutionSpace>
struct SlabOptions {
  int top_k_max = 0;
  ActiveRows<Exec> active{};
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [B]
};

/// Only selects and sorts. Entries past a row's count, which is its k clamped to the vocabulary, are left alone.
template <class Exec>
void top_k_probs_to_slab(Context<Exec>& ctx, FloatTensor<Exec, 2> probs, const PerRow<Exec, std::int32_t>& top_k,
                         const Slab<Exec>& slab, const SlabOptions<Exec>& options = defaults);

/// The steps from logits to a token, in the order in which they apply.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct SamplingSettings {
  /// [B, words]: token t is allowed if word t / 32 exists and has bit t % 32 set. Absent allows all.
  Tensor<Exec, 2, const std::int32_t, const std::uint32_t> allowed{};
  Penalties<Exec> penalties{};
  PerRow<Exec, float> temperature = 1.0F;  ///< Finite and not negative. 0 is greedy.
  PerRow<Exec, std::int32_t> top_k = 0;    ///< 0 or -1 keeps all.
  PerRow<Exec, float> top_p = 1.0F;        ///< In (0, 1], of the top-k mass.
  PerRow<Exec, float> min_p = 0.0F;        ///< In [0, 1]: keeps values of at least this times the largest.
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct LogitsOptions {
  int top_k_max = 0;
  Tensor<Exec, 1, float>
      logprobs{};  ///< [B] output: ln of the token's probability among the kept tokens, or NaN for token -1.
  bool update_frequencies = false;  ///< Counts the token in the penalties' tables, which must then not be const.
  ActiveRows<Exec> active{};
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [B]
};

template <class Exec>
using Logits = FloatTensor<Exec, 2>;

/// Draws `tokens [B]` from `logits [B, vocab]`, which stay as they are. NaN counts as -inf, and +inf logits share the
/// draw equally. The tables' faults are those of `apply_penalties` and `update_frequency_data`, and still give a token.
template <class Exec>
void sample_from_logits(Context<Exec>& ctx, Logits<Exec> logits, const SamplingSettings<Exec>& settings,
                        const RandomSource<Exec>& random, IndexOutput<Exec, 1> tokens,
                        const LogitsOptions<Exec>& options = defaults);

/// The same, with the context's own generator.
template <class Exec>
void sample_from_logits(Context<Exec>& ctx, Logits<Exec> logits, const SamplingSettings<Exec>& settings,
                        IndexOutput<Exec, 1> tokens, const LogitsOptions<Exec>& options = defaults) {
  sample_from_logits(ctx, logits, settings, RandomSource<Exec>{}, tokens, options);
}

/// The range of one rank's logits in a vocabulary that is spread over ranks.
struct Shard {
  std::int64_t first_token;
  std::int64_t vocab;  ///< Of all ranks together.
};

/// One rank's k largest allowed and penalised logits, for k up to 1024. The settings are those of the whole vocabulary,
/// and so are the indices. Past a row's count the slab is filled with (-inf, -1).
template <class Exec>
void top_k_logits_to_slab(Context<Exec>& ctx, Logits<Exec> logits, Shard shard, const SamplingSettings<Exec>& settings,
                          const Slab<Exec>& slab, const SlabOptions<Exec>& options = defaults);

/// Given all ranks' slabs as `values` and `indices [ranks, B, >= k]`, in any order, and the settings that made them,
/// draws the tokens that `sample_from_logits` would from the whole rows.
template <class Exec>
void sample_from_slabs(Context<Exec>& ctx, Tensor<Exec, 3, const float> values, IndexTensor<Exec, 3> indices,
                       const SamplingSettings<Exec>& settings, const RandomSource<Exec>& random,
                       IndexOutput<Exec, 1> tokens, const LogitsOptions<Exec>& options = defaults);

/// The workspace of `sample_from_logits` and `top_k_logits_to_slab`: none, unless there is a mask or penalties
/// and a bit for each logit of a row does not fit on the chip, or `settings` has inputs to convert.
template <class Exec>
std::size_t sampling_workspace_bytes(Context<Exec>& ctx, Logits<Exec> logits, const SamplingSettings<Exec>& settings);

}  // namespace winnow
