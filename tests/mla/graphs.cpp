// CUDA graphs and dependent launch.
#include "shared_keys.hpp"
#include "support/catch.hpp"
#include "support/cuda_graph.hpp"
#include "support/slow_copy.hpp"
#include "valid_call.hpp"

#ifdef KOKKOS_ENABLE_CUDA
namespace winnow::test {
namespace {

using Call = ValidCall<Kokkos::Cuda>;

Path supported_path() {
  const Path path = GENERATE(Path::portable, Path::hopper);
  return Context<>().supports(path) ? path : Path::automatic;
}

}  // namespace

TEST_CASE("a captured step stays right as the lengths cross a page edge", "[graphs]") {
  const Path path = supported_path();
  Call eager;
  Call captured;
  const auto step = [&](Call& call) {
    call.keys = {};
    call.decode_options.path = path;
    call.decode();
    advance(call.ctx, call.batch);
  };
  step(eager);
  step(captured);
  const CudaGraph graph(captured.ctx.exec(), [&] { step(captured); });
  for (int replay = 0; replay < 5; ++replay) {
    step(eager);
    graph.replay();
    CHECK((upcast(to_vector(captured.decoded)) == upcast(to_vector(eager.decoded))));
  }
  CHECK(to_vector(captured.lengths) == std::vector{68, 68});
  CHECK_NOTHROW(captured.ctx.check());
}

TEST_CASE("a captured prompt stays right as its lengths change the route", "[graphs]") {
  constexpr int tokens = 100;
  const TwoSmScope scope;
  const auto prepare = [&](Call& call) {
    call.q = Call::normal(2, tokens, 4, 192);
    call.kv = Call::normal(3, tokens, 576);
    call.decoded = Call::normal(6, tokens, 4, 128);
    call.batch.input_row_offsets = to_view<Kokkos::Cuda>(std::vector{0, tokens, tokens});
    call.keys = {};
    call.decode_options.status = filled<Kokkos::Cuda>(0, tokens);
    call.decode();
  };
  Call eager;
  Call captured;
  prepare(eager);
  prepare(captured);
  const CudaGraph graph(captured.ctx.exec(), [&] { captured.decode(); });
  for (const int cached : {0, 60, 28}) {  // 60 runs past the page table, so only the absorbed route applies.
    Kokkos::deep_copy(eager.lengths, cached);
    Kokkos::deep_copy(captured.lengths, cached);
    eager.decode();
    graph.replay();
    CHECK((upcast(to_vector(captured.decoded)) == upcast(to_vector(eager.decoded))));
  }
}

TEST_CASE("a dependent launch waits for a slow kernel that writes its input", "[graphs]") {
  const Path path = supported_path();
  const auto outputs = [&](bool enable_pdl) {
    Call call;
    call.attention_options = {.path = path, .enable_pdl = enable_pdl};
    call.decode_options = {.path = path, .enable_pdl = enable_pdl};
    call.attend();  // Loading a kernel or growing the workspace would wait for the slow one.
    call.decode();
    const auto absorbed_q = rewrite_slowly(call.ctx.exec(), call.absorbed_q);
    call.attend();
    const auto q = rewrite_slowly(call.ctx.exec(), call.q);
    call.decode();
    const auto kv = rewrite_slowly(call.ctx.exec(), call.kv);
    call.decode();
    call.ctx.check();
    return oracle::join(upcast(to_vector(call.attended)), upcast(to_vector(call.decoded)));
  };
  CHECK((outputs(true) == outputs(false)));
}

}  // namespace winnow::test
#endif
