// Shards a context and a vocabulary over MPI ranks, and checks both against the unsharded result.
//   mpirun -n 2 winnow_mpi
#include <winnow/winnow.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mpi.h>

#include <algorithm>

#include "oracle/attention.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "support/views.hpp"

namespace demo {

using Exec = Kokkos::DefaultExecutionSpace;
using winnow::bfloat16;
using namespace winnow::test;

constexpr int context = 3001;
constexpr int keys = 512;
constexpr int heads = 16;
constexpr int latent = 512;
constexpr int width = latent + 64;
constexpr int page_size = 64;
constexpr int vocab = 50257;
constexpr int batch = 8;
constexpr int top_k = 50;

struct World {
  int rank = 0;
  int size = 1;

  /// Returns this rank's range of `count` elements.
  [[nodiscard]] std::pair<int, int> get_shard(int count) const {
    return {count * rank / size, count * (rank + 1) / size};
  }

  /// Returns every rank's `local` along a new first axis. It copies through the host, so MPI need not be CUDA-aware.
  template <class View, class... Extents>
  auto all_gather(const View& local, Extents... extents) const {
    const auto sent = to_vector(local);
    std::vector<typename View::value_type> all(size * sent.size());
    const int bytes = static_cast<int>(sent.size() * sizeof(sent[0]));
    MPI_Allgather(sent.data(), bytes, MPI_BYTE, all.data(), bytes, MPI_BYTE, MPI_COMM_WORLD);
    return to_view<Exec>(all, size, extents...);
  }
};

/// Each rank caches a shard of one sequence, and attends to the selected keys in that shard.
bool attend(winnow::Context<>& ctx, const World& world) {
  const auto all_rows = generated<Exec, bfloat16>(Normal{1, 0.1F, 1}, context, width);
  const auto q = generated<Exec, bfloat16>(Normal{2, 1, 1}, 1, heads, width);
  constexpr float scale = 0.072F;

  const auto [first, end] = world.get_shard(context);
  const winnow::PagePool pool{(end - first) / page_size + 1, page_size, 1, context};
  winnow::PageAllocator<> pages(pool);
  pages.grow(0, end - first);
  pages.upload(ctx);
  const winnow::PagedCache<> cache{allocate<Exec, bfloat16>(pool.pages, 1, page_size, width), pages.table(),
                                   winnow::CacheFormat::bf16};
  const winnow::RaggedBatch<> shard{to_view<Exec>(std::vector{0, end - first}), filled<Exec>(0, 1)};
  winnow::append(ctx, Kokkos::subview(all_rows, std::pair(first, end), Kokkos::ALL), shard, cache);

  std::vector<std::int32_t> selected(keys);
  std::vector<std::int32_t> local(keys);
  for (int slot = 0; slot < keys; ++slot) {
    selected[slot] = shuffled(3, slot, context);
    local[slot] = selected[slot] >= first && selected[slot] < end ? selected[slot] - first : -1;
  }
  // The query follows the whole shard. The partial results are float, so that the result is rounded once.
  const winnow::RaggedBatch<> query{to_view<Exec>(std::vector{0, 1}), filled<Exec>(end - first, 1)};
  const auto indices = to_view<Exec>(local, 1, keys);
  const auto partial = allocate<Exec, float>(1, heads, latent);
  const auto partial_lse = allocate<Exec, float>(1, heads);
  winnow::sparse_mla_attention(ctx, q, cache, {indices}, scale, partial, {.batch = query, .lse = partial_lse});

  const auto partials = world.all_gather(partial, 1, heads, latent);
  const auto partials_lse = world.all_gather(partial_lse, 1, heads);
  const auto output = allocate<Exec, bfloat16>(1, heads, latent);
  const auto lse = allocate<Exec, float>(1, heads);
  winnow::merge_attention_states(ctx, partials, partials_lse, output, {.lse = lse});
  ctx.check();

  namespace oracle = winnow::oracle;
  const oracle::Vector values = upcast(to_vector(all_rows));
  const oracle::Vector queries = upcast(to_vector(q));
  oracle::Rows rows;
  for (const int key : selected) rows.emplace_back(values.begin() + key * width, values.begin() + (key + 1) * width);
  oracle::AttentionState exact;
  for (int head = 0; head < heads; ++head)
    exact.append(oracle::attend(oracle::piece(queries, head, width), rows, latent, scale));
  const std::string violation =
      oracle::find_bound_violation({upcast(to_vector(output)), upcast(to_vector(lse))}, exact);
  if (world.rank == 0)
    fmt::print("Attention against double precision: {}\n", violation.empty() ? "within bounds" : violation);
  return violation.empty();
}

/// Each rank has a shard of the logits, and sends its top k. Every rank then samples the same tokens.
bool sample(winnow::Context<>& ctx, const World& world) {
  const auto all_logits = generated<Exec, bfloat16>(Normal{4, 3}, batch, vocab);
  const winnow::SamplingSettings<> settings{.temperature = 0.8F, .top_k = top_k, .top_p = 0.9F};
  const winnow::Philox random{42, 0};

  const auto shard = world.get_shard(vocab);
  const auto values = allocate<Exec, float>(batch, top_k);
  const auto indices = allocate<Exec, std::int32_t>(batch, top_k);
  winnow::top_k_logits_to_slab(ctx, Kokkos::subview(all_logits, Kokkos::ALL, shard), {shard.first, vocab}, settings,
                               {values, indices});
  const auto all_values = world.all_gather(values, batch, top_k);
  const auto all_indices = world.all_gather(indices, batch, top_k);
  const auto tokens = allocate<Exec, std::int32_t>(batch);
  winnow::sample_from_slabs(ctx, all_values, all_indices, settings, random, tokens);

  const auto unsharded = allocate<Exec, std::int32_t>(batch);
  winnow::sample_from_logits(ctx, all_logits, settings, random, unsharded);
  ctx.check();
  const auto sampled = to_vector(tokens);
  const bool is_same = sampled == to_vector(unsharded);
  if (world.rank == 0)
    fmt::print("Tokens {}: {} those of whole rows\n", fmt::join(sampled, " "), is_same ? "the same as" : "NOT");
  return is_same;
}

}  // namespace demo

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  demo::World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  bool is_correct = false;
  {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    winnow::Context ctx{demo::Exec{}};
    if (world.rank == 0) fmt::print("{} ranks on {}\n", world.size, demo::Exec::name());
    is_correct = demo::attend(ctx, world);
    is_correct = demo::sample(ctx, world) && is_correct;
  }
  MPI_Finalize();
  return is_correct ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "winnow_mpi: {}\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 2);
}
