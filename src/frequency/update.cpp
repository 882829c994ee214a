#include <winnow/frequency.hpp>

#include "frequency/update_kernel.hpp"
#include "launch/launch.hpp"

namespace winnow {
namespace detail {

/// `threads` is a power of two. On the host a team is one thread.
template <int Threads = 32, class Exec>
void launch_update(const Call<Exec>& call, int threads, const Update& update) {
  if constexpr (is_simt<Exec> && Threads < 1024) {
    if (threads > Threads) return launch_update<2 * Threads>(call, threads, update);
  }
  launch(call, "winnow::update_frequency_data",
         {update.scheduler.get_team_count(), collective_scratch_bytes + sizeof(int)}, UpdateKernel<Threads>{update});
}

/// Returns enough threads to load an average segment at once.
inline int choose_team_size(const Device& device, int rows, int average) {
  const int min_threads = rows <= 8 * device.sm_count ? 128 : 32;  // Beyond that, not all rows are resident.
  return static_cast<int>(std::bit_ceil<unsigned>(clamp(ceil_div(average, update_depth), min_threads, 1024)));
}

template <class Exec, class Data, class Offsets>
void update_table(const Call<Exec>& call, const Data& data, const Offsets& offsets, std::int64_t batch,
                  const TokenIds& tokens, const UpdateOptions<Exec>& options) {
  call.in_range("the number of sequences", batch, 0, int32_max);
  const Table table = validate_table(call, {"data", "offsets"}, data, offsets, batch);
  const int requested = options.block_size;
  call.require(requested == 0 || (requested >= 32 && requested <= 1024 && (requested & (requested - 1)) == 0),
               "block_size is {}, expected 0 or a power of two from 32 to 1024", requested);
  const auto rows = static_cast<int>(batch);
  const auto entries = static_cast<int>(table.entries);
  const int sm_count = call.device().sm_count;
  const int average = ceil_div(entries, max(rows, 1));
  int threads = requested != 0 ? requested : choose_team_size(call.device(), rows, average);

  // Combining the slices through an arrival counter takes about as long as two iterations of loads.
  const int max_size = 2 * max(update_depth * threads, entries / max(max(rows, sm_count), 2));
  // Slices are combined once per launch, so several tokens take a launch each: profitable only for long segments.
  const bool balances =
      is_simt<Exec> && 2 * batch <= counter_count && (tokens.per_row > 1 ? average : entries) > max_size;
  int row_teams = 1;
  if (balances && average > max_size) {
    threads = min(threads, 256);  // Every warp computes its team's slice, so small teams start sooner.
    row_teams = clamp(average / (update_depth * threads), 1, max(4 * sm_count / max(rows, 1), 1));
  }
  const SegmentScheduler scheduler(rows, row_teams, balances ? max_size : int32_max, update_depth * threads);
  const int end_token = balances ? min(tokens.per_row, 1) : tokens.per_row;
  std::uint32_t* counters = call.resources().state()->counters;
  Update update{table, tokens, 0, end_token, scheduler, counters, call.start(options.status, rows)};
  launch_update(call, threads, update);
  while (update.end_token < tokens.per_row) {
    update.first_token = update.end_token++;
    launch_update(call, threads, update);
  }
}

}  // namespace detail

using namespace detail;

template <class Exec>
void update_frequency_data(Context<Exec>& ctx, Tensor<Exec, 2, std::int32_t> data, OffsetTensor<Exec, 1> offsets,
                           IndexTensor<Exec, 1> tokens, const UpdateOptions<Exec>& options) {
  const Call call(ctx, "update_frequency_data", options.enable_pdl);
  call.shape("tokens", tokens, tokens.extents());
  const auto bytes = strided_bytes(tokens);
  update_table(call, data, offsets, tokens.extent(0),
               {{bytes.data, {bytes.stride[0], 0}}, tokens.element_bytes() == 8, 1, {}}, options);
}

template <class Exec>
void update_frequency_data(Context<Exec>& ctx, Tensor<Exec, 2, std::int32_t> data, OffsetTensor<Exec, 1> offsets,
                           IndexTensor<Exec, 2> tokens, IndexTensor<Exec, 1> accepted,
                           const UpdateOptions<Exec>& options) {
  const Call call(ctx, "update_frequency_data", options.enable_pdl);
  call.shape("tokens", tokens, tokens.extents());
  call.shape("accepted", accepted, {tokens.extent(0)});
  call.in_range("the number of tokens per sequence", tokens.extent(1), 0, int32_max);
  const auto per_row = static_cast<int>(tokens.extent(1));
  update_table(call, data, offsets, tokens.extent(0),
               {strided_bytes(tokens), tokens.element_bytes() == 8, per_row, call.as_int32(accepted)}, options);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are templates and types.
#define WINNOW_UPDATE_INSTANCES(name, Exec)                                                                      \
  template void name(Context<Exec>&, Tensor<Exec, 2, std::int32_t>, OffsetTensor<Exec, 1>, IndexTensor<Exec, 1>, \
                     const UpdateOptions<Exec>&);                                                                \
  template void name(Context<Exec>&, Tensor<Exec, 2, std::int32_t>, OffsetTensor<Exec, 1>, IndexTensor<Exec, 2>, \
                     IndexTensor<Exec, 1>, const UpdateOptions<Exec>&);
// NOLINTEND(bugprone-macro-parentheses)
WINNOW_ON_EACH_SPACE(WINNOW_UPDATE_INSTANCES, update_frequency_data)

}  // namespace winnow
