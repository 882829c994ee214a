// Keeps the page table of a paged cache, on the host, for sequences that start, grow, share a prefix and end.
#pragma once

#include <winnow/context.hpp>

#include <cstdint>
#include <map>
#include <vector>

namespace winnow {

struct PagePool {
  int pages;               ///< The first extent of the caches' storage.
  int page_size;           ///< P, in tokens.
  int sequences;           ///< B: the rows of the table.
  int max_context_length;  ///< In tokens. The table has ceil(this / P) columns.
};

/// A sequence is a row of the table, and starts empty. All the caches of a model's layers can share one allocator.
/// A call that throws changes nothing. Kernels see changes after the next `upload`.
template <class Exec = Kokkos::DefaultExecutionSpace>
class PageAllocator {
 public:
  using Table = Kokkos::View<const std::int32_t**, Kokkos::LayoutRight, typename Exec::memory_space>;

  /// The table is on the context's device, or without a context on Kokkos's default one.
  explicit PageAllocator(const PagePool& pool) : PageAllocator(Exec{}, pool) {}
  PageAllocator(const Context<Exec>& ctx, const PagePool& pool) : PageAllocator(ctx.exec(), pool) {}
  PageAllocator(const PageAllocator&) = delete;
  PageAllocator(PageAllocator&&) noexcept = default;
  PageAllocator& operator=(const PageAllocator&) = delete;
  PageAllocator& operator=(PageAllocator&&) noexcept = default;
  ~PageAllocator() = default;

  /// Gives a sequence pages for at least `length` tokens in all. Throws if the pool is full.
  void grow(int sequence, int length);
  /// Whether `length` is within `max_context_length` and the pool has the pages for it.
  [[nodiscard]] bool can_grow(int sequence, int length) const;

  /// Starts an empty `sequence` on the whole pages among the first `length` tokens of `source`, which must be in the
  /// cache by the time that `sequence` is used. Returns the tokens shared: the new sequence's cache length. The rest of
  /// the prefix is its to write, so that no shared page is ever written again.
  [[nodiscard]] int share_prefix(int sequence, int source, int length);

  /// Ends a sequence. Its pages return to the pool, except those that another sequence shares.
  void release(int sequence);

  /// Queues the changes to `table()` on the context's instance, without waiting. Throws during graph capture, and
  /// if the context is on another device than the table.
  void upload(Context<Exec>& ctx);

  /// [B, max_pages], with -1 for unmapped. Its address never changes, so a captured graph sees later uploads.
  [[nodiscard]] Table table() const { return table_; }
  /// The pages of a sequence, in order.
  [[nodiscard]] const std::vector<std::int32_t>& pages_of(int sequence) const;
  [[nodiscard]] int free_pages() const { return static_cast<int>(free_.size()); }

 private:
  PageAllocator(const Exec& exec, const PagePool& pool);

  /// The pages that a sequence lacks for `length` tokens.
  [[nodiscard]] int missing_pages(const char* op, int sequence, int length) const;
  void add_page(int sequence, std::int32_t page);

  PagePool pool_;
  int device_index_;
  Kokkos::View<std::int32_t**, Kokkos::LayoutRight, typename Exec::memory_space> table_;
  std::vector<std::vector<std::int32_t>> rows_;
  std::map<std::int64_t, std::int32_t> changes_;  // By index in the table.
  std::vector<int> users_;                        // By page.
  std::vector<std::int32_t> free_;
};

}  // namespace winnow
