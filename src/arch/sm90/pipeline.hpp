// Producer-consumer pipelines, and the ping-pong schedule of two warpgroups.
#pragma once

#include "arch/sm90/barriers.hpp"

namespace winnow::detail::sm90 {

/// A load's stage and phase. Incrementing it needs no division.
template <int Stages>
struct PipelineState {
  unsigned stage;
  unsigned phase;

  /// The state of load number `n`.
  WINNOW_DEVICE PipelineState(unsigned n = 0) : stage(n % Stages), phase(n / Stages) {}  // NOLINT(*-explicit-*)
  WINNOW_DEVICE PipelineState(unsigned stage, unsigned phase) : stage(stage), phase(phase) {}

  WINNOW_DEVICE void operator++() {
    *this = stage + 1 < Stages ? PipelineState(stage + 1, phase) : PipelineState(0, phase + 1);
  }
};

/// The full and empty mbarriers of `Stages` buffers.
template <int Stages>
class Pipeline {
 public:
  using State = PipelineState<Stages>;

  WINNOW_DEVICE void init(int consumer_count, int producer_count = 1) {
    for (int stage = 0; stage < Stages; ++stage) {
      full_[stage].init(producer_count);
      empty_[stage].init(consumer_count);
    }
  }

  /// Waits until the stage is empty, and returns its full barrier, at which the producer commits. The phase before a
  /// new barrier's first counts as complete.
  WINNOW_DEVICE Mbarrier& producer_acquire(State state) {
    empty_[state.stage].wait(state.phase + 1);
    return full_[state.stage];
  }
  WINNOW_DEVICE void producer_commit_if(State state, bool is_producer) { full_[state.stage].arrive_if(is_producer); }

  WINNOW_DEVICE void consumer_wait(State state) { full_[state.stage].wait(state.phase); }

  /// Each of the `consumer_count` consumers calls this once: every lane, or one lane for its warp.
  WINNOW_DEVICE void consumer_release(State state) { empty_[state.stage].arrive(); }
  WINNOW_DEVICE void consumer_release_if(State state, bool is_consumer) { empty_[state.stage].arrive_if(is_consumer); }

  /// Releases the stage in a team of the cluster, which may be this one.
  WINNOW_DEVICE void consumer_release_remote(State state, int team) { empty_[state.stage].arrive_remote(team); }

 private:
  Mbarrier full_[Stages];
  Mbarrier empty_[Stages];
};

/// Two warpgroups alternate in issuing wgmma, so that one's softmax overlaps the other's MMAs. It uses named barriers 1
/// and 2.
class PingPongBarrier {
 public:
  WINNOW_DEVICE explicit PingPongBarrier(int group) : group_(group) {
    if (group == 1) signal();
  }
  WINNOW_DEVICE void wait() const { asm volatile("bar.sync %0, 256;" ::"r"(1 + group_) : "memory"); }
  WINNOW_DEVICE void signal() const { asm volatile("bar.arrive %0, 256;" ::"r"(2 - group_) : "memory"); }
  /// Consumes the last signal.
  WINNOW_DEVICE void finish() const {
    if (group_ == 0) wait();
  }

 private:
  int group_;
};

}  // namespace winnow::detail::sm90
