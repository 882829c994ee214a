// The interface of a benchmark case, and its registration in winnow_perf. docs/performance.md has the method.
#pragma once

#include <winnow/context.hpp>

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "options.hpp"
#include "results.hpp"
#include "variant.hpp"

namespace winnow::perf {

inline constexpr bool on_gpu = !std::is_same_v<Exec::memory_space, Kokkos::HostSpace>;

std::string get_device_name();
double get_median(std::vector<double> times);

struct Bench {
  const Options& options;
  Variant variant;
  Context<Exec> ctx{};
  std::optional<EagerTimes> eager{};  ///< Set by `time` if the options request it.

  Path path() const;

  /// Returns the number of input sets for which every call finds the GPU's L2 cold, or 1 on the host. If a set takes
  /// much more memory than a call accesses, `bytes_per_set` keeps their total within 20 GB.
  int get_input_set_count(double bytes_per_call, double bytes_per_set = 1);

  /// Microseconds per `call(set)`, which queues work on `ctx` and nothing else. It returns after every set has run
  /// and `ctx` is checked. `reset` undoes what the calls changed; it runs untimed before each pass over the sets.
  double time(int sets, const std::function<void(int)>& call, const std::function<void()>& reset = [] {});

  /// Returns the wall time in microseconds of a call that allocates, and so cannot be captured. It excludes freeing.
  template <class Make>
  double time_allocating_call(const Make& make) const {
    std::vector<double> times;
    for (int replay = 0; replay < options.replays; ++replay) {
      const Kokkos::Timer timer;
      const auto made = make();
      times.push_back(1e6 * timer.seconds());
    }
    return get_median(times);
  }

  bool flushes = false;  ///< Set if the input sets are too few to evict each other from the caches.
};

/// Throws unless a result equals the oracle's.
void expect(bool is_correct, const char* what);

/// Returns `view(first, ...)` of a row-major View, unmanaged.
template <class View, std::size_t... Axes>
auto slice(const View& view, std::size_t first, std::index_sequence<Axes...> /*others*/) {
  return test::Array<Exec, typename View::value_type, sizeof...(Axes)>(view.data() + first * view.stride(0),
                                                                       view.extent(Axes + 1)...);
}

template <class View>
auto slice(const View& view, std::size_t first) {
  return slice(view, first, std::make_index_sequence<View::traits::rank - 1>{});
}

/// Copies one row of the last axis to the host. Rows are numbered in memory order.
template <class View>
auto read_flat_row(const View& view, std::size_t row) {
  const std::size_t width = view.extent(View::traits::rank - 1);
  return test::to_vector(test::Array<Exec, typename View::value_type>(view.data() + row * width, width));
}

/// The capture groups of a family's pattern in a case's name.
struct Fields {
  std::vector<std::string> groups;

  int get_number(int group, int if_absent = 0) const {
    return groups.at(group).empty() ? if_absent : std::stoi(groups[group]);
  }
};

using Names = std::vector<std::string>;

/// Cases that differ in size alone. A namespace-scope Family adds itself to the program.
struct Family {
  /// Makes the inputs, times the call, and throws if the results are not the oracle's.
  using Run = Measurement (*)(Bench& bench, const Fields& fields);

  /// `pattern` is a regular expression for whole names; `listed` are the cases that run by default.
  Family(std::string pattern, Names listed, Run run);
  static std::vector<const Family*>& all();

  std::string pattern;
  Names listed;
  Run run;
};

}  // namespace winnow::perf
