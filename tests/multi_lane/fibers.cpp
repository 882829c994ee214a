#include "fibers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <vector>

/// AddressSanitizer's detection of use after return assumes one stack per thread.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  return "detect_stack_use_after_return=0";
}

namespace winnow::test::fibers {
namespace {

constexpr std::size_t stack_bytes = 256 << 10;
constexpr int poison_byte = 0xFF;

/// The collective that a group of threads waits at, or none if they have all exited.
using WaitState = std::optional<Collective>;

struct Warp {
  Slot slots[2][warp_size];
  int phase = 0;
};

struct Team {
  std::unique_ptr<std::byte, decltype(&std::free)> scratch{nullptr, std::free};
  std::vector<Warp> warps;
  bool any_pending = false;
  bool any_result = false;
};

struct Thread {
  boost::context::fiber fiber;
  WaitState state;
  int cluster_rank = 0;
  int rank = 0;
};

class Scheduler {
 public:
  void run(const char* label, int team_count, int team_size, std::size_t scratch_bytes,
           const std::function<void(int, int)>& run_thread) {
    label_ = label;
    team_size_ = team_size;
    scratch_bytes_ = scratch_bytes;
    run_thread_ = &run_thread;
    is_reversed_ = random_() % 2 == 0;
    teams.clear();
    for (int i = 0; i < team_count; ++i) add_team();
    const auto resume_team = [&](int index) { return run_team(index); };
    while (run_group(team_count, resume_team)) continue;
  }

  void yield(WaitState state) {
    current->state = state;
    scheduler_fiber_ = std::move(scheduler_fiber_).resume();
  }

  std::vector<Team> teams;
  Thread* current = nullptr;

 private:
  void add_team() {
    const auto cluster_rank = static_cast<int>(teams.size());
    void* scratch = nullptr;
    if (posix_memalign(&scratch, 1024, scratch_bytes_) != 0) fail("cannot allocate scratch");
    std::memset(scratch, poison_byte, scratch_bytes_);
    teams.emplace_back().scratch.reset(static_cast<std::byte*>(scratch));
    teams.back().warps.resize(team_size_ / warp_size);
    for (int rank = 0; rank < team_size_; ++rank) {
      const std::size_t index = cluster_rank * team_size_ + rank;
      if (index == threads_.size()) threads_.emplace_back().fiber = make_fiber();
      threads_[index].state = Collective::cluster_barrier;
      threads_[index].cluster_rank = cluster_rank;
      threads_[index].rank = rank;
    }
  }

  boost::context::fiber make_fiber() {
    return {std::allocator_arg, boost::context::protected_fixedsize_stack(stack_bytes),
            [this](boost::context::fiber&& scheduler) -> boost::context::fiber {
              scheduler_fiber_ = std::move(scheduler);
              while (true) {
                (*run_thread_)(current->cluster_rank, current->rank);
                yield(std::nullopt);
              }
            }};
  }

  /// Resumes each of `count` members once, and returns the collective that all that have not exited wait at.
  template <class Resume>
  WaitState run_group(int count, const Resume& resume) {
    WaitState common;
    for (int i = 0; i < count; ++i) {
      const WaitState state = resume(is_reversed_ ? count - 1 - i : i);
      if (state && common && state != common) fail("threads wait at different collectives");
      if (state) common = state;
    }
    return common;
  }

  WaitState run_team(int cluster_rank) {
    Team& team = teams[cluster_rank];
    const auto resume_warp = [&](int warp) { return run_warp(cluster_rank, warp); };
    WaitState state;
    while ((state = run_group(team_size_ / warp_size, resume_warp)) == Collective::team_barrier) {
      team.any_result = std::exchange(team.any_pending, false);
    }
    if (!state) std::memset(team.scratch.get(), poison_byte, scratch_bytes_);
    return state;
  }

  WaitState run_warp(int cluster_rank, int warp) {
    const auto resume_lane = [&](int lane) {
      current = &threads_[cluster_rank * team_size_ + warp * warp_size + lane];
      if (current->state) current->fiber = std::move(current->fiber).resume();
      return current->state;
    };
    WaitState state;
    while ((state = run_group(warp_size, resume_lane)) && state < Collective::team_barrier) {
      teams[cluster_rank].warps[warp].phase ^= 1;
    }
    return state;
  }

  [[noreturn]] void fail(const char* message) const {
    fmt::print(stderr, "{}: {}\n", label_, message);
    std::abort();
  }

  std::deque<Thread> threads_;
  boost::context::fiber scheduler_fiber_;
  std::minstd_rand random_;  // NOLINT(bugprone-random-generator-seed): runs are reproducible.
  const std::function<void(int, int)>* run_thread_ = nullptr;
  const char* label_ = "";
  std::size_t scratch_bytes_ = 0;
  int team_size_ = 0;
  bool is_reversed_ = false;
};

// Never destroyed, since that would unwind the fibers' stacks with an exception, which AddressSanitizer cannot follow.
Scheduler& scheduler = *new Scheduler;  // NOLINT(bugprone-throwing-static-initialization)

Team& get_team() { return scheduler.teams[scheduler.current->cluster_rank]; }

}  // namespace

void run_cluster(const char* label, int team_count, int team_size, std::size_t scratch_bytes,
                 const std::function<void(int, int)>& run_thread) {
  scheduler.run(label, team_count, team_size, scratch_bytes, run_thread);
}

int get_lane() { return scheduler.current->rank % warp_size; }

std::byte* get_scratch() { return get_team().scratch.get(); }

std::byte* get_scratch(int cluster_rank) { return scheduler.teams.at(cluster_rank).scratch.get(); }

const Slot* exchange(Collective collective, const void* operand, std::size_t bytes) {
  Warp& warp = get_team().warps[scheduler.current->rank / warp_size];
  Slot* slots = warp.slots[warp.phase];
  std::copy_n(static_cast<const std::byte*>(operand), bytes, slots[get_lane()].bytes);
  scheduler.yield(collective);
  return slots;
}

bool synchronize(Collective collective, bool condition) {
  get_team().any_pending |= condition;
  scheduler.yield(collective);
  return get_team().any_result;
}

}  // namespace winnow::test::fibers
