// Long runs of decode steps, and runs that things go wrong in. Either must give the bits of an undisturbed run.
#include <fmt/core.h>
#include <malloc.h>

#include <limits>
#include <set>

#include "step.hpp"
#include "support/catch.hpp"
#include "support/errors.hpp"
#include "support/options.hpp"

namespace winnow::test {

/// Adds a hash of each of a step's results to that step's digest.
struct Digest {
  const bfloat16* logits;
  const int* tokens;
  unsigned* digest;

  KOKKOS_FUNCTION void operator()(int i) const {
    const std::uint64_t token = tokens[i / synthetic::Step::vocab];
    Kokkos::atomic_fetch_add(digest, static_cast<unsigned>(random_word(token << 16 | logits[i].bits, i)));
  }
};

namespace {

using synthetic::Exec;
using synthetic::Step;

/// Steps without end: the sequences return to their first lengths before they outgrow the cache.
class Decoding {
 public:
  Decoding(const Exec& exec, std::uint64_t seed, int steps)
      : step(exec, seed), first_lengths_(to_view<Exec>(to_vector(step.lengths))), digests_(filled<Exec>(0U, steps)) {}

  void next() {
    if (done_ % 128 == 0) Kokkos::deep_copy(step.ctx.exec(), step.lengths, first_lengths_);
    step();
    Kokkos::parallel_for("digest", Kokkos::RangePolicy<Exec>(step.ctx.exec(), 0, step.logits.size()),
                         Digest{step.logits.data(), step.tokens.data(), digests_.data() + done_++});
  }

  std::vector<unsigned> finish() {
    while (done_ < digests_.size()) next();
    step.ctx.check();
    return to_vector(digests_);
  }

  Step step;

 private:
  Array<Exec, int> first_lengths_;
  Array<Exec, unsigned> digests_;
  std::size_t done_ = 0;
};

Exec own_instance() {
#ifdef KOKKOS_ENABLE_CUDA
  return Kokkos::Experimental::partition_space(Exec{}, 1)[0];
#else
  return {};
#endif
}

std::int64_t heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

int kokkos_allocations = 0;

}  // namespace

TEST_CASE("two streams decode at once with flat memory, and with the bits that each gives alone", "[soak]") {
  const int steps = command_line().steps;
  Decoding first(own_instance(), 0, steps);
  Decoding second(own_instance(), 100, steps);
  const auto run_both = [&](int count) {
    for (int i = 0; i < count; ++i) {
      first.next();
      second.next();
    }
    Kokkos::fence();
  };
  const int warm_up = (steps + 9) / 10;
  run_both(warm_up);
  const std::int64_t heap_before = heap_bytes();
  Kokkos::Tools::Experimental::set_allocate_data_callback(
      [](Kokkos_Profiling_SpaceHandle, const char*, const void*, std::uint64_t bytes) {
        // A TeamPolicy on CUDA reports its level 1 scratch as an allocation, also if that is empty.
        if (bytes > 0) ++kokkos_allocations;
      });
  run_both(steps - warm_up);
  Kokkos::Tools::Experimental::set_allocate_data_callback(nullptr);
  const std::int64_t growth = heap_bytes() - heap_before;
  fmt::print("{} steps on each of two {} instances: {} Kokkos allocations and {} bytes of heap after the first {}\n",
             steps, Exec::name(), kokkos_allocations, growth, warm_up);
  CHECK(kokkos_allocations == 0);
  // A driver's queues may settle late. The smallest leak in each step passes this within 5000 steps.
  CHECK(growth < 256 * 1024);

  const std::vector<unsigned> digests = first.finish();
  CHECK((digests == Decoding(Exec{}, 0, steps).finish()));
  CHECK((second.finish() == Decoding(Exec{}, 100, steps).finish()));
  CHECK(std::ssize(std::set<unsigned>(digests.begin(), digests.end())) > steps / 2);
}

TEST_CASE("after a refusal, a fault or a failed allocation, a context decodes as if nothing had happened", "[soak]") {
  constexpr int steps = 4;
  Decoding decoding(Exec{}, 0, steps);
  Step& step = decoding.step;
  decoding.next();
  SECTION("a bad argument") {
    CHECK_THROWS_AS(sample_from_logits(step.ctx, step.logits, {.top_p = 2}, step.generator, step.tokens), Error);
  }
  SECTION("a fault") {
    const RaggedBatch<> batch{step.batch.input_row_offsets, to_view<Exec>(std::vector{5, 100000})};
    select_tokens(step.ctx, step.queries.view(), step.index_cache, batch, step.indices);
    CHECK(catch_error([&] { step.ctx.check(); }).value_or(Error("")).fault() == Fault::unmapped_page);
  }
  SECTION("too large a workspace") {
    const std::size_t bytes = step.ctx.workspace_bytes();
    const std::size_t asked = GENERATE(std::size_t{1} << 50, std::numeric_limits<std::size_t>::max());
    CHECK_THAT(get_error_message([&] { step.ctx.reserve(asked); }), ContainsSubstring("cannot allocate a workspace"));
    CHECK(step.ctx.workspace_bytes() == bytes);
  }
  CHECK(decoding.finish() == Decoding(Exec{}, 0, steps).finish());
}

}  // namespace winnow::test
