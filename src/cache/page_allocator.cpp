#include <winnow/page_allocator.hpp>

#include <algorithm>
#include <numeric>

#include "launch/launch.hpp"

namespace winnow {
namespace detail {

/// The changes are the kernel's parameters, so no host buffer has to outlive the call.
struct SetTableEntries {
  static constexpr int threads = 256;

  std::int32_t* table;
  int count;
  std::int64_t indices[threads];
  std::int32_t pages[threads];

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    for (int i = team.rank(); i < count; i += Team::size) table[indices[i]] = pages[i];
  }
};

}  // namespace detail

using detail::Checks;

template <class Exec>
PageAllocator<Exec>::PageAllocator(const Exec& exec, const PagePool& pool)
    : pool_(pool), device_index_(detail::Backend<Exec>::get_device_index(exec)) {
  const detail::DeviceGuard guard(exec);
  const Checks checks("PageAllocator");
  checks.in_range("pool.pages", pool.pages, 0, detail::int32_max);
  checks.in_range("pool.page_size", pool.page_size, 1, detail::int32_max);
  checks.in_range("pool.sequences", pool.sequences, 0, detail::int32_max);
  checks.in_range("pool.max_context_length", pool.max_context_length, 0, detail::int32_max);
  table_ = decltype(table_)(Kokkos::view_alloc(exec, Kokkos::WithoutInitializing, "winnow::page_table"), pool.sequences,
                            detail::ceil_div(pool.max_context_length, pool.page_size));
  Kokkos::deep_copy(exec, table_, -1);
  exec.fence();
  rows_.resize(pool.sequences);
  users_.resize(pool.pages);
  free_.resize(pool.pages);
  std::iota(free_.rbegin(), free_.rend(), 0);
}

template <class Exec>
int PageAllocator<Exec>::missing_pages(const char* op, int sequence, int length) const {
  const Checks checks(op);
  checks.in_range("sequence", sequence, 0, pool_.sequences - 1);
  checks.in_range("length", length, 0, pool_.max_context_length);
  return std::max(detail::ceil_div(length, pool_.page_size) - static_cast<int>(rows_[sequence].size()), 0);
}

template <class Exec>
void PageAllocator<Exec>::add_page(int sequence, std::int32_t page) {
  changes_[static_cast<std::int64_t>(sequence * table_.extent(1) + rows_[sequence].size())] = page;
  rows_[sequence].push_back(page);
  ++users_[page];
}

template <class Exec>
bool PageAllocator<Exec>::can_grow(int sequence, int length) const {
  const int missing = missing_pages("PageAllocator::can_grow", sequence, std::min(length, pool_.max_context_length));
  return length <= pool_.max_context_length && missing <= free_pages();
}

template <class Exec>
void PageAllocator<Exec>::grow(int sequence, int length) {
  const Checks checks("PageAllocator::grow");
  const int missing = missing_pages(checks.op(), sequence, length);
  checks.require(missing <= free_pages(),
                 "the pool is full: sequence {} needs {} more pages for {} tokens, and {} of {} are free", sequence,
                 missing, length, free_pages(), pool_.pages);
  for (int i = 0; i < missing; ++i, free_.pop_back()) add_page(sequence, free_.back());
}

template <class Exec>
int PageAllocator<Exec>::share_prefix(int sequence, int source, int length) {
  const Checks checks("PageAllocator::share_prefix");
  checks.in_range("sequence", sequence, 0, pool_.sequences - 1);
  checks.in_range("source", source, 0, pool_.sequences - 1);
  checks.require(rows_[sequence].empty(), "sequence {} has pages, expected none: release it first", sequence);
  checks.in_range("length", length, 0, static_cast<std::int64_t>(rows_[source].size()) * pool_.page_size);
  const int shared = length / pool_.page_size;
  for (int i = 0; i < shared; ++i) add_page(sequence, rows_[source][i]);
  return shared * pool_.page_size;
}

template <class Exec>
void PageAllocator<Exec>::release(int sequence) {
  Checks("PageAllocator::release").in_range("sequence", sequence, 0, pool_.sequences - 1);
  auto index = static_cast<std::int64_t>(sequence * table_.extent(1));
  for (const std::int32_t page : rows_[sequence]) {
    if (--users_[page] == 0) free_.push_back(page);
    changes_[index++] = -1;
  }
  rows_[sequence].clear();
}

template <class Exec>
const std::vector<std::int32_t>& PageAllocator<Exec>::pages_of(int sequence) const {
  Checks("PageAllocator::pages_of").in_range("sequence", sequence, 0, pool_.sequences - 1);
  return rows_[sequence];
}

template <class Exec>
void PageAllocator<Exec>::upload(Context<Exec>& ctx) {
  const detail::Call call(ctx, "PageAllocator::upload", false);
  call.require(!call.is_capturing(), "a graph would repeat these changes; upload between replays");
  const int context_device = detail::Backend<Exec>::get_device_index(ctx.exec());
  call.require(context_device == device_index_,
               "the context is on device {} and the table on device {}; construct the allocator from the context",
               context_device, device_index_);
  for (auto change = changes_.begin(); change != changes_.end();) {
    detail::SetTableEntries kernel{table_.data(), 0, {}, {}};
    for (; change != changes_.end() && kernel.count < kernel.threads; ++change, ++kernel.count) {
      kernel.indices[kernel.count] = change->first;
      kernel.pages[kernel.count] = change->second;
    }
    detail::launch(call, "winnow::PageAllocator::upload", {1}, kernel);
  }
  changes_.clear();
}

WINNOW_INSTANTIATE_CLASS(PageAllocator)

}  // namespace winnow
