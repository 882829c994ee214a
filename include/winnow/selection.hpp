// Chooses what sparse attention attends to, by
//   score(t, j) = scale[j] * sum_h weight[t, h] * activation(<q[t, h], key[j]>).
// A token at position p has as candidates the tokens 0..p, or the regions before its own. The ops read the
// cache as it is, so they follow the call that stores the batch's new keys.
//
// Faults: a candidate on an unmapped page or past the page table scores NaN, and is an `unmapped_page`. A token with
// `bad_offsets` or a `position_out_of_range` has no candidates, like padding. A query with a NaN code, or a value or a
// weight that is not finite, is a `non_finite_input`.
#pragma once

#include <winnow/index_cache.hpp>
#include <winnow/region_layout.hpp>
#include <winnow/top_k.hpp>

#include <cstddef>
#include <type_traits>

namespace winnow {

/// The largest G * H.
inline constexpr int max_index_heads = 128;

enum class IndexActivation { relu, identity };

/// What a key stands for where regions are scored.
enum class RegionKeys {
  per_region,  ///< From `summarize_regions` or `compress_tokens`.
  per_token,   ///< From `append_index_keys`. A region has the maximum of its tokens' scores, or NaN if one is NaN.
};

/// The keys of regions: a `SummaryCache` or an `IndexCache`.
template <class Exec>
struct RegionKeyCache {
  // NOLINTBEGIN(google-explicit-constructor)
  RegionKeyCache(const IndexCache<Exec>& cache) : keys(cache) {}
  RegionKeyCache(const SummaryCache<Exec>& cache) : RegionKeyCache(cache.codes, cache.block_table) {}
  // NOLINTEND(google-explicit-constructor)
  RegionKeyCache(IndexCodes<Exec, 3> codes, OffsetTensor<Exec, 2> block_table)
      : keys{codes, {}, block_table}, is_summary_cache(true) {}

  IndexCache<Exec> keys;
  bool is_summary_cache = false;
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct ScoreOptions {
  Path path = Path::automatic;
  bool enable_pdl = true;
  Status<Exec> status{};      ///< [T]
  bool pad_rows = true;       ///< If false, the entries after a row's scores are left alone.
  int compression_ratio = 1;  ///< For `index_scores`, as in `SelectTokensOptions`.
  IndexActivation activation = IndexActivation::relu;
  RegionLayout layout{};  ///< For `region_scores`, like the next.
  RegionKeys keys = RegionKeys::per_region;
};

/// Writes each token's scores to `scores [T, N]`, followed by NaN. More than N candidates are an `index_out_of_range`.
template <class Exec>
void index_scores(Context<Exec>& ctx, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                  const RaggedBatch<Exec>& batch, Tensor<Exec, 2, float> scores,
                  const ScoreOptions<Exec>& options = defaults);

/// The same for regions, into `scores [T, G, N]`.
template <class Exec>
void region_scores(Context<Exec>& ctx, const RegionQueries<Exec>& queries,
                   const std::type_identity_t<RegionKeyCache<Exec>>& cache, const RaggedBatch<Exec>& batch,
                   Tensor<Exec, 3, float> scores, const ScoreOptions<Exec>& options = defaults);

inline constexpr std::size_t default_selection_workspace = 256'000'000;

template <class Exec = Kokkos::DefaultExecutionSpace>
struct SelectTokensOptions {
  IndexOutput<Exec, 1> counts{};    ///< [T] output: how many were chosen, for `SparseIndices::token_lengths`.
  Tensor<Exec, 2, float> values{};  ///< [T, K] output: their scores, then NaN.
  /// Tokens go through the workspace in passes. Each takes 4 bytes for every position that the page table can map.
  std::size_t max_workspace_bytes = default_selection_workspace;
  Path path = Path::automatic;
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
  /// r, for the keys of `compress_tokens`: the candidates of the token at position p are the keys below (p + 1) / r.
  int compression_ratio = 1;
  IndexActivation activation = IndexActivation::relu;
  /// The first and the last so many candidates score +inf, and so are selected. Their sum is at most K.
  int initial_count = 0;
  int local_count = 0;
  /// [T, M], with negative padding: only the keys of these blocks are candidates, apart from the forced ones. A block
  /// after the token's last is an `index_out_of_range`.
  IndexTensor<Exec, 2> candidate_blocks{};
  /// [T, M] output, ascending and then -1: the token's last block, and the others with the largest maximum score.
  IndexOutput<Exec, 2> selected_blocks{};
  int block_size = 8;  ///< The keys of a block, from 1 to `max_region_size`.
};

/// What a call would do.
struct SelectionPlan {
  Path path;  ///< `portable` or `hopper`.
  int passes;
  std::size_t workspace_bytes;
};

/// `index_scores`, then `top_k_indices`: `indices [T, K]` are logical indices for `mla_decode`.
template <class Exec>
void select_tokens(Context<Exec>& ctx, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                   const RaggedBatch<Exec>& batch, IndexOutput<Exec, 2> indices,
                   const SelectTokensOptions<Exec>& options = defaults);

/// `select_tokens` for the indices of `CompressedRows`, whose ratio is `options.compression_ratio`.
template <class Exec>
void select_compressed_rows(Context<Exec>& ctx, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                            const RaggedBatch<Exec>& batch, IndexOutput<Exec, 2> indices,
                            const SelectTokensOptions<Exec>& options) {
  select_tokens(ctx, queries, cache, batch, indices, options);
}

template <class Exec>
SelectionPlan plan_select_tokens(Context<Exec>& ctx, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                                 const RaggedBatch<Exec>& batch, const SelectTokensOptions<Exec>& options = defaults);

template <class Exec = Kokkos::DefaultExecutionSpace>
struct SelectRegionsOptions {
  /// Each token and group takes 4 bytes for every region that the block table can map.
  std::size_t max_workspace_bytes = default_selection_workspace;
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
  RegionLayout layout{};
  RegionKeys keys = RegionKeys::per_region;
  IndexActivation activation = IndexActivation::relu;
  /// The first and the last so many candidates are selected. Their sum is at most N - 1.
  int initial_count = 0;
  int local_count = 0;
  Path path = Path::automatic;
};

/// Fills `regions [T, G, N]` as region_layout.hpp defines them: -1 as padding, the top min(c, N - 1) earlier regions in
/// ascending order, and the token's own region c. NaN ranks lowest. A token without a position gets only padding.
template <class Exec>
void select_regions(Context<Exec>& ctx, const RegionQueries<Exec>& queries,
                    const std::type_identity_t<RegionKeyCache<Exec>>& cache, const RaggedBatch<Exec>& batch,
                    IndexOutput<Exec, 3> regions, const SelectRegionsOptions<Exec>& options = defaults);

template <class Exec>
SelectionPlan plan_select_regions(Context<Exec>& ctx, const RegionQueries<Exec>& queries,
                                  const std::type_identity_t<RegionKeyCache<Exec>>& cache,
                                  const RaggedBatch<Exec>& batch, const SelectRegionsOptions<Exec>& options = defaults);

}  // namespace winnow
