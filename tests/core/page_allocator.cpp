#include <winnow/page_allocator.hpp>

#include <map>
#include <random>

#include "support/errors.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {

using Ints = std::vector<std::int32_t>;
constexpr PagePool small_pool{.pages = 5, .page_size = 4, .sequences = 3, .max_context_length = 14};

TEST_ON_EACH_SPACE("the table shows what the sequences held at the last upload", "[pages]") {
  Context<TestType> ctx;
  PageAllocator<TestType> pages(small_pool);
  pages.grow(0, 9);
  pages.grow(0, 2);
  CHECK(pages.share_prefix(2, 0, 7) == 4);
  pages.grow(2, 5);
  CHECK(to_vector(pages.table()) == Ints(12, -1));
  pages.upload(ctx);
  CHECK(to_vector(pages.table()) == Ints{0, 1, 2, -1, -1, -1, -1, -1, 0, 3, -1, -1});

  pages.release(0);
  pages.upload(ctx);
  CHECK(to_vector(pages.table()) == Ints{-1, -1, -1, -1, -1, -1, -1, -1, 0, 3, -1, -1});
  CHECK(pages.free_pages() == 3);
}

TEST_ON_EACH_SPACE("an upload takes any number of changes", "[pages]") {
  Context<TestType> ctx;
  PageAllocator<TestType> pages({.pages = 700, .page_size = 1, .sequences = 1, .max_context_length = 700});
  pages.grow(0, 700);
  pages.upload(ctx);
  CHECK(to_vector(pages.table()) == pages.pages_of(0));
}

TEST_CASE("a full pool or a bad argument throws and changes nothing", "[pages]") {
  PageAllocator<> pages(small_pool);
  pages.grow(0, 14);
  CHECK(pages.can_grow(1, 4));
  CHECK_FALSE(pages.can_grow(1, 5));
  CHECK(
      get_error_message([&] { pages.grow(1, 5); }) ==
      "winnow::PageAllocator::grow: the pool is full: sequence 1 needs 2 more pages for 5 tokens, and 1 of 5 are free");
  CHECK(get_error_message([&] { pages.grow(0, 15); }) == "winnow::PageAllocator::grow: length is 15, expected 0 to 14");
  CHECK_THROWS_AS(pages.grow(3, 1), Error);
  CHECK_THROWS_AS(pages.release(-1), Error);
  CHECK_THROWS_AS(pages.share_prefix(0, 1, 0), Error);
  CHECK_THROWS_AS(pages.share_prefix(1, 2, 4), Error);
  CHECK_THROWS_AS(PageAllocator<>({5, 0, 3, 14}), Error);
  CHECK(pages.pages_of(1).empty());
  CHECK(pages.free_pages() == 1);
}

TEST_CASE("no sequence's tokens are lost as others start, share and end", "[pages]") {
  constexpr PagePool pool{.pages = 24, .page_size = 3, .sequences = 6, .max_context_length = 30};
  PageAllocator<> pages(pool);
  std::vector<Ints> tokens(pool.sequences);
  std::map<int, int> cache;
  const auto cell = [&](int sequence, int position) -> int& {
    return cache[pages.pages_of(sequence).at(position / pool.page_size) * pool.page_size + position % pool.page_size];
  };
  std::mt19937 random(1);
  int lost = 0;
  for (int step = 0; step < 5000; ++step) {
    const int sequence = static_cast<int>(random() % pool.sequences);
    const int source = static_cast<int>(random() % pool.sequences);
    Ints& own = tokens[sequence];
    const int length = static_cast<int>(own.size());
    if (length == pool.max_context_length || !pages.can_grow(sequence, length + 1)) {
      pages.release(sequence);
      own.clear();
    } else if (length == 0 && source != sequence) {
      const int shared = pages.share_prefix(sequence, source, static_cast<int>(random() % (tokens[source].size() + 1)));
      own.assign(tokens[source].begin(), tokens[source].begin() + shared);
    } else {
      pages.grow(sequence, length + 1);
      own.push_back(cell(sequence, length) = step);
    }
    for (int position = 0; position < static_cast<int>(tokens[source].size()); ++position) {
      lost += cell(source, position) == tokens[source][position] ? 0 : 1;
    }
  }
  CHECK(lost == 0);
  for (int sequence = 0; sequence < pool.sequences; ++sequence) pages.release(sequence);
  CHECK(pages.free_pages() == pool.pages);
}

}  // namespace winnow::test
