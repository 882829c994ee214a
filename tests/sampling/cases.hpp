// What the random cases of all samplers share: the settings, the random source, and the oracle's results.
#pragma once

#include <winnow/sampling.hpp>

#include "../frequency/cases.hpp"
#include "rows.hpp"

namespace winnow::test {

using Words = std::vector<std::uint64_t>;

enum class Source { philox, generator, row_streams };

struct SamplingCase {
  /// With a slab, no k above `limit` is valid. Without, `limit` is `top_k_max`.
  SamplingCase(CaseGenerator& draw, bool has_slab);

  int large_batch;  ///< If not 0, a batch of so many short rows that a GPU gives each one warp.
  int vocab;
  int batch;
  int limit;  ///< 0 for none.
  int top_k_max;
  SettingCase<int> top_k{0};
  SettingCase<float> top_p{1};
  SettingCase<float> min_p{0};
  SettingCase<float> temperature{1};
  std::vector<std::uint8_t> active;
  Source source;
  Words seeds;
  Words offsets;
  Spacing spacing;

  oracle::Filter filter(int row) const { return {top_k[row], top_p[row], min_p[row], temperature[row]}; }
  bool is_active(int row) const { return active.empty() || active[row] != 0; }
  /// Whether the row's settings are valid.
  bool has_valid_settings(int row) const;
  std::uint32_t word(int row) const;

  /// The part of the random source that a call changes, before it and after it has given `tokens`.
  Words state() const;
  Words state_after(const Ints& tokens) const;

  template <class Exec>
  RandomSource<Exec> random(GuardedArguments<Exec>& guard,
                            const GuardedTensor<Exec, std::uint64_t, 1>& guarded_state) const {
    if (source == Source::philox) return Philox{seeds[0], offsets[0]};
    if (source == Source::row_streams) return RowStreams<Exec>{guard(seeds), guarded_state};
    const typename RandomSource<Exec>::State generator = guarded_state;
    return RandomSource<Exec>(generator);
  }
};

/// Logits with a token mask and penalties, and the oracle's tokens for them.
struct LogitsCase : SamplingCase {
  LogitsCase(CaseGenerator& draw, bool is_sharded);

  Real type;
  oracle::Vector logits;
  int words = 0;  ///< In a row of `allowed`.
  std::vector<std::uint32_t> allowed;
  PenaltiesCase penalties;
  bool updates = false;

  std::vector<float> filtered;  ///< After the mask and the penalties.
  Ints tokens;
  oracle::Vector logprobs;
  std::vector<Fault> faults;
  PenaltiesCase updated;

 private:
  void generate_filters(CaseGenerator& draw, bool may_be_corrupt);
  void compute_expected(int row);
};

}  // namespace winnow::test
