#include <winnow/winnow.hpp>

#include "core/backend.hpp"

namespace winnow {

template <class Options>
Defaults::operator const Options&() const noexcept {
  static const Options options{};
  return options;
}

template <class Exec>
using DenseAttentionOptions = MaskedAttentionOptions<Exec, 4>;
template <class Exec>
using RaggedAttentionOptions = MaskedAttentionOptions<Exec, 3>;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a template and a type.
#define WINNOW_DEFAULTS_INSTANCE(Options, Exec) template Defaults::operator const Options<Exec>&() const noexcept;
#define WINNOW_DEFAULTS(Options) WINNOW_ON_EACH_SPACE(WINNOW_DEFAULTS_INSTANCE, Options)

WINNOW_DEFAULTS(AdvanceOptions)
WINNOW_DEFAULTS(AppendKvOptions)
WINNOW_DEFAULTS(AttentionOptions)
WINNOW_DEFAULTS(CacheOptions)
WINNOW_DEFAULTS(CompressOptions)
WINNOW_DEFAULTS(CompressedAttentionOptions)
WINNOW_DEFAULTS(DecodeOptions)
WINNOW_DEFAULTS(DenseAttentionOptions)
WINNOW_DEFAULTS(ExpandRegionsOptions)
WINNOW_DEFAULTS(GatherOptions)
WINNOW_DEFAULTS(IndexCacheOptions)
WINNOW_DEFAULTS(LogitsOptions)
WINNOW_DEFAULTS(MergeOptions)
WINNOW_DEFAULTS(PenaltyOptions)
WINNOW_DEFAULTS(ProbsOptions)
WINNOW_DEFAULTS(QuantizeOptions)
WINNOW_DEFAULTS(RaggedAttentionOptions)
WINNOW_DEFAULTS(RegionOptions)
WINNOW_DEFAULTS(ScoreOptions)
WINNOW_DEFAULTS(SelectRegionsOptions)
WINNOW_DEFAULTS(SelectTokensOptions)
WINNOW_DEFAULTS(SlabOptions)
WINNOW_DEFAULTS(TopKOptions)
WINNOW_DEFAULTS(UpdateOptions)

}  // namespace winnow
