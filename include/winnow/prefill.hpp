// Region-sparse attention, and its gather. region_layout.hpp defines a row of N regions, and its L tokens.
#pragma once

#include <winnow/context.hpp>
#include <winnow/kv_cache.hpp>
#include <winnow/prefill_plan.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

#include <cstddef>
#include <cstdint>

namespace winnow {

template <class Exec = Kokkos::DefaultExecutionSpace>
struct QueryRows {
  IndexTensor<Exec, 1> owners;     ///< [rows]: each row's sequence, a row of the block table.
  IndexTensor<Exec, 1> positions;  ///< [rows]
  /// [rows], clamped to 1..N: a row is read as if it had only its last so many columns. The planners assume N.
  IndexTensor<Exec, 1> region_counts{};
};

/// An output of the gather: a bfloat16 or float16 View of shape [tokens, D] or [tokens, 1, D].
template <class MemorySpace>
struct BasicTokenRows {
  using Flat = BasicTensor<MemorySpace, 2, bfloat16, float16>;
  using Grouped = BasicTensor<MemorySpace, 3, bfloat16, float16>;

  // NOLINTBEGIN(google-explicit-constructor)
  BasicTokenRows(const Flat& rows) : flat(rows) {}
  BasicTokenRows(const Grouped& rows) : grouped(rows) {}
  template <class Data, class... Properties>
  BasicTokenRows(const Kokkos::View<Data, Properties...>& view)
      : BasicTokenRows(std::conditional_t<Kokkos::View<Data, Properties...>::traits::rank == 3, Grouped, Flat>(view)) {}
  // NOLINTEND(google-explicit-constructor)

  Flat flat{};
  Grouped grouped{};
};

template <class Exec>
using TokenRows = BasicTokenRows<typename Exec::memory_space>;

template <class Exec = Kokkos::DefaultExecutionSpace>
struct GatherOptions {
  int group = 0;  ///< The KV group to read.
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [rows]
  RegionLayout layout{};
};

/// Copies each row's L tokens, in the order of its `regions [rows, N]`, to rows `cu_kv[r] - cu_kv[0]` and on of `keys`
/// and `values`. A 16-bit cache is copied bit for bit into its own type; E4M3 codes are scaled and rounded once.
/// Faults that give zeros: `index_out_of_range` for a bad owner, or a region that is negative or extends past the row's
/// position, and `unmapped_page`. Faults that write nothing for the row: `position_out_of_range` for a negative
/// position, and `bad_offsets` where `cu_kv [rows + 1]` disagrees with L or leaves the outputs.
template <class Exec>
void gather_prefill_kv(Context<Exec>& ctx, const KvCache<Exec>& cache, const QueryRows<Exec>& rows,
                       IndexTensor<Exec, 2> regions, IndexTensor<Exec, 1> cu_kv, const TokenRows<Exec>& keys,
                       const TokenRows<Exec>& values, const GatherOptions<Exec>& options = defaults);

/// The same for one chunk's rows. `rows`, `regions` and the status are the whole batch's, and the outputs have at least
/// `chunk.total_tokens` rows.
template <class Exec>
void gather_prefill_kv(Context<Exec>& ctx, const KvCache<Exec>& cache, const QueryRows<Exec>& rows,
                       IndexTensor<Exec, 2> regions, const PrefillChunk<Exec>& chunk, const TokenRows<Exec>& keys,
                       const TokenRows<Exec>& values, const GatherOptions<Exec>& options = defaults);

template <class Exec = Kokkos::DefaultExecutionSpace>
struct RegionOptions {
  Tensor<Exec, 3, float> lse{};  ///< [rows, groups, heads] output: ln of the sum of exp(logit).
  /// Teams per row and group. 0 is chosen for speed; with any other, a row's bits do not depend on the other rows.
  int num_partitions = 0;
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [rows]
  RegionLayout layout{};
};

/// `output` = softmax(scale * <q, key>) times the values, over the L tokens that `regions [rows, groups, N]` name.
/// `regions [rows, 1, N]` serves all groups.
/// `q` and `output` are [rows, groups, heads, D], and `q` has a 16-bit cache's type.
/// Faults are the gather's. Their tokens are skipped, and a row with none left gives output 0 and lse -inf.
template <class Exec>
void region_attention(Context<Exec>& ctx, Tensor<Exec, 4, const bfloat16, const float16> q, const KvCache<Exec>& cache,
                      const QueryRows<Exec>& rows, IndexTensor<Exec, 3> regions, float scale,
                      Tensor<Exec, 4, bfloat16, float16, float> output, const RegionOptions<Exec>& options = defaults);

/// The plan of a call whose output rows have 16-byte alignment.
struct RegionPlan {
  bool on_tensor_cores;
  int num_partitions;
  std::size_t workspace_bytes;
};

template <class Exec>
RegionPlan plan_region_attention(Context<Exec>& ctx, Tensor<Exec, 4, const bfloat16, const float16> q,
                                 const KvCache<Exec>& cache, const QueryRows<Exec>& rows, IndexTensor<Exec, 3> regions,
                                 const RegionOptions<Exec>& options = defaults);

template <class Exec = Kokkos::DefaultExecutionSpace>
struct ExpandRegionsOptions {
  IndexTensor<Exec, 1> region_counts{};  ///< [T], as in `QueryRows`.
  IndexOutput<Exec, 1> counts{};         ///< [T] output: L, for `SparseIndices::token_lengths`.
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
};

/// Writes the positions of the L tokens of each row of `regions [T, 1, N]`, and then -1, to `indices [T, K]`: logical
/// indices for `mla_decode`. K is at least R N, or R N - 1 with `complete_regions`.
/// Faults, which give -1: `index_out_of_range` for a region that is negative or extends past the token's position;
/// `bad_offsets` and `position_out_of_range` for the whole row.
template <class Exec>
void expand_regions(Context<Exec>& ctx, IndexTensor<Exec, 3> regions, const RaggedBatch<Exec>& batch,
                    const RegionLayout& layout, IndexOutput<Exec, 2> indices,
                    const ExpandRegionsOptions<Exec>& options = defaults);

}  // namespace winnow
