// projections/bB_hH: the two projections of mla_decode alone, by Kokkos Kernels, as a baseline for the fused op. Kokkos
// Kernels reads no FP8, so it gets float weights in its preferred layout.
#include <fmt/core.h>

#include <KokkosBatched_Gemm_Decl.hpp>
#include <KokkosBatched_Gemm_Team_Impl.hpp>
#include <algorithm>
#include <stdexcept>

#include "bench.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "synthetic/layer.hpp"

namespace winnow::perf {

using namespace synthetic;

/// y[h] = x[h] * w[h], with one team for each head and block of columns.
struct HeadGemms {
  using Policy = Kokkos::TeamPolicy<Exec>;
  using NoTranspose = KokkosBatched::Trans::NoTranspose;
  using Algorithm =
      std::conditional_t<on_gpu, KokkosBatched::Algo::Gemm::Unblocked, KokkosBatched::Algo::Gemm::Blocked>;
  static constexpr int block_columns = 32;

  Array<float, 3> x;
  Array<float, 3> w;
  Array<float, 3> y;

  HeadGemms(int heads, int tokens, int in, int out, std::uint64_t seed)
      : x(test::generated<Exec, float>(test::Normal{seed}, heads, tokens, in)),
        w(test::generated<Exec, float>(test::Normal{~seed}, heads, in, out)),
        y(test::allocate<Exec, float>(heads, tokens, out)) {}

  KOKKOS_FUNCTION void operator()(const Policy::member_type& team) const {
    const int head = team.league_rank() % w.extent_int(0);
    const int first = team.league_rank() / w.extent_int(0) * block_columns;
    const Kokkos::pair<int, int> columns(first, first + block_columns);
    KokkosBatched::TeamGemm<Policy::member_type, NoTranspose, NoTranspose, Algorithm>::invoke(
        team, 1.0F, Kokkos::subview(x, head, Kokkos::ALL, Kokkos::ALL), Kokkos::subview(w, head, Kokkos::ALL, columns),
        0.0F, Kokkos::subview(y, head, Kokkos::ALL, columns));
  }

  void launch(const Exec& exec) const {
    const int threads = on_gpu ? std::min(block_columns * x.extent_int(1), 512) : 1;
    Kokkos::parallel_for("head_products", Policy(exec, w.extent_int(0) * w.extent_int(2) / block_columns, threads),
                         *this);
  }

  /// Checks the first token of the last head.
  void verify() const {
    const std::size_t head = w.extent(0) - 1;
    const std::vector<float> input = read_slice(x, head);
    const std::vector<float> weights = read_slice(w, head);
    oracle::Vector expected(w.extent(2));
    for (std::size_t i = 0; i < weights.size(); ++i) {
      expected[i % expected.size()] += double{input[i / expected.size()]} * weights[i];
    }
    const double error =
        oracle::relative_l2(oracle::piece(test::upcast(read_slice(y, head)), 0, expected.size()), expected);
    if (error <= 1e-5) return;
    throw std::runtime_error(fmt::format("the relative error is {}", error));
  }
};

namespace {

Measurement time_projections(Bench& bench, const Fields& fields) {
  const int tokens = fields.get_number(1);
  const int heads = fields.get_number(2);
  const double weights = 1.0 * heads * latent_width * (non_rotary_width + value_width);
  const int sets = bench.get_input_set_count(4 * weights);
  std::vector<HeadGemms> w_uk;
  std::vector<HeadGemms> w_uv;
  for (int set = 0; set < sets; ++set) {
    w_uk.emplace_back(heads, tokens, non_rotary_width, latent_width, 2 * set);
    w_uv.emplace_back(heads, tokens, latent_width, value_width, 2 * set + 1);
  }
  const double us = bench.time(sets, [&](int set) {
    w_uk[set].launch(bench.ctx.exec());
    w_uv[set].launch(bench.ctx.exec());
  });
  w_uk.back().verify();
  w_uv.back().verify();
  return {us, 4 * weights, 2 * tokens * weights, "Kokkos Kernels"};
}

const Family projections(R"(projections/b([1-9]\d*)_h([1-9]\d*))",
                         {"projections/b1_h128", "projections/b32_h128", "projections/b1_h16", "projections/b32_h16"},
                         time_projections);

}  // namespace
}  // namespace winnow::perf
