#include "bench.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "eager.hpp"
#include "support/cuda_graph.hpp"

namespace winnow::perf {
namespace {

constexpr int min_calls = 20;
constexpr double cold_bytes = 160e6;

/// Evicts the caches. It only reads, since dirty lines would be written back during the timing.
struct Flush {
  test::Array<Exec, std::uint64_t> words;

  explicit Flush(bool required) : words("flush", required ? static_cast<std::size_t>(cold_bytes / 8) : 0) {}

  KOKKOS_FUNCTION void operator()(int i, std::uint64_t& sum) const { sum += words(i); }

  void run() const {
    std::uint64_t sum = 0;
    if (words.size() > 0) Kokkos::parallel_reduce("flush", Kokkos::RangePolicy<Exec>(0, words.size()), *this, sum);
    [[maybe_unused]] const volatile std::uint64_t sink = sum;  // Or the host compiler drops the reads.
  }
};

#ifdef KOKKOS_ENABLE_CUDA
using test::check_cuda;

std::vector<double> measure_times(const Bench& bench, int sets, const std::function<void(int)>& call,
                                  const std::function<void()>& reset) {
  const int calls = std::max(sets, min_calls);
  const test::CudaGraph graph(bench.ctx.exec(), [&] {
    for (int i = 0; i < calls; ++i) call(i % sets);
  });
  const Flush flush(bench.flushes);
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check_cuda(cudaEventCreate(&start));
  check_cuda(cudaEventCreate(&stop));
  std::vector<double> times;
  for (int replay = 0; replay <= bench.options.replays; ++replay) {
    reset();
    flush.run();
    check_cuda(cudaEventRecord(start, bench.ctx.exec().cuda_stream()));
    graph.replay();
    check_cuda(cudaEventRecord(stop, bench.ctx.exec().cuda_stream()));
    check_cuda(cudaEventSynchronize(stop));
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, start, stop));
    if (replay > 0) times.push_back(1e3 * milliseconds / calls);  // The first replay uploads the graph.
  }
  check_cuda(cudaEventDestroy(start));
  check_cuda(cudaEventDestroy(stop));
  return times;
}
#else
std::vector<double> measure_times(const Bench& bench, int sets, const std::function<void(int)>& call,
                                  const std::function<void()>& reset) {
  const Flush flush(bench.flushes);
  std::vector<double> times;
  for (int replay = 0; replay < bench.options.replays; ++replay) {
    reset();
    flush.run();
    const Kokkos::Timer timer;
    for (int set = 0; set < sets; ++set) call(set);
    bench.ctx.exec().fence();
    times.push_back(1e6 * timer.seconds() / sets);
  }
  return times;
}
#endif

}  // namespace

double get_median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void expect(bool is_correct, const char* what) {
  if (!is_correct) throw std::runtime_error(fmt::format("{} is not the oracle's", what));
}

std::string get_device_name() {
#ifdef KOKKOS_ENABLE_CUDA
  return Exec{}.cuda_device_prop().name;
#else
  return fmt::format("{} x{}", Exec::name(), Exec{}.concurrency());
#endif
}

Path Bench::path() const {
  for (const Path path : {Path::portable, Path::hopper}) {
    if (options.path == name(path)) return path;
  }
  return Path::automatic;
}

int Bench::get_input_set_count(double bytes_per_call, double bytes_per_set) {
  flushes = options.flush && !on_gpu;
  if (!on_gpu) return 1;
  if (bytes_per_call > 100e6) return 4;
  const double required = std::ceil(cold_bytes / bytes_per_call);
  const double limit = std::clamp<double>(std::floor(20e9 / bytes_per_set), 4, options.flush ? 32 : 1280);
  flushes = required > limit;
  return static_cast<int>(std::min(std::max<double>(required, min_calls), limit));
}

double Bench::time(int sets, const std::function<void(int)>& call, const std::function<void()>& reset) {
  reset();
  call(0);  // Loads the kernels and grows the workspace.
  ctx.check();
#ifdef KOKKOS_ENABLE_CUDA
  const auto enqueue = [&] {
    for (int i = 0; i < min_calls; ++i) call(i % sets);
  };
  if (options.eager) eager = time_eager_calls(*this, min_calls, enqueue, reset);
#endif
  const double us = get_median(measure_times(*this, sets, call, reset));
  ctx.check();
  return us;
}

Family::Family(std::string pattern, Names listed, Run run)
    : pattern(std::move(pattern)), listed(std::move(listed)), run(run) {
  all().push_back(this);
}

std::vector<const Family*>& Family::all() {
  static std::vector<const Family*> families;
  return families;
}

}  // namespace winnow::perf
