#include <winnow/prefill.hpp>

#include "attention/region/regions.hpp"
#include "launch/launch.hpp"
#include "primitives/collectives.hpp"

namespace winnow {
namespace detail {

/// A team takes a token, and a thread one index at a time.
struct ExpandRegionsKernel {
  static constexpr int threads = 256;

  RegionTable table;
  Batch batch;
  StridedIndexOutput<2> indices;
  int index_count;               // K
  StridedIndexOutput<1> counts;  // Optional.
  FaultSink faults;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int row = team.league_rank();
    const TokenPosition token = batch.locate(team, row);
    const RowExtent extent = table.load_extent(row, token ? token.position : -1);
    const int length = table.get_length(extent);
    Fault fault = token.fault;
    for_each_strided(team, index_count, [&](int i) {
      int position = -1;
      if (i < length) {
        const unsigned key = table.reverse_offset(extent.key_count - 1 - i);
        position = table.find_position(extent, key, table.load_region(row, 0, key));
        if (position < 0) fault = Fault::index_out_of_range;
      }
      indices.store(position, row, i);
    });
    if (counts && team.rank() == 0) counts.store(length, row);
    if (fault != Fault::none) [[unlikely]] {
      faults.report(row, fault);
    }
  }
};

}  // namespace detail

template <class Exec>
void expand_regions(Context<Exec>& ctx, IndexTensor<Exec, 3> regions, const RaggedBatch<Exec>& batch,
                    const RegionLayout& layout, IndexOutput<Exec, 2> indices,
                    const ExpandRegionsOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "expand_regions", options.enable_pdl);
  const std::int64_t tokens = regions.extent(0);
  const RegionTable table = validate_region_table(call, regions, options.region_counts, layout);
  call.shape("regions", regions, {tokens, 1, table.columns});
  const Batch validated = validate_batch(call, batch, tokens);
  const int max_length = table.get_max_keys() - (layout.boundary == RegionBoundary::complete_regions ? 1 : 0);
  call.in_range("the length of a row of indices", indices.extent(1), max_length, int32_max);
  call.shape("indices", indices, {tokens, indices.extent(1)});
  call.optional_shape("counts", options.counts, {tokens});
  const FaultSink faults = call.start(options.status, tokens);
  launch(call, "winnow::expand_regions", {tokens},
         ExpandRegionsKernel{table, validated, make_index_output(indices), static_cast<int>(indices.extent(1)),
                             make_index_output(options.counts), faults});
}

WINNOW_INSTANTIATE(expand_regions)

}  // namespace winnow
