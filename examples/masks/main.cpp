// A custom mask and its tile map: documents are packed into one sequence, and each attends only to itself.
#include <winnow/winnow.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <vector>

/// A mask is a struct with one function.
struct PackedDocuments {
  Kokkos::View<const int*> document;  // Of each token.

  KOKKOS_FUNCTION float mask(winnow::MaskCoord at, float score) const {
    return at.k <= at.q && document(at.k) == document(at.q) ? score : winnow::hidden_score;
  }
};

using Rows = Kokkos::View<winnow::bfloat16****, Kokkos::LayoutRight>;  // [batch, token, head, column]
constexpr int heads = 2;
constexpr int width = 64;

Kokkos::View<int*> make_document_ids(const std::vector<int>& lengths) {
  Kokkos::View<int*> document("document", std::accumulate(lengths.begin(), lengths.end(), 0));
  const auto on_host = Kokkos::create_mirror_view(document);
  int* next = on_host.data();
  for (int number = 0; number < std::ssize(lengths); ++number) next = std::fill_n(next, lengths[number], number);
  Kokkos::deep_copy(document, on_host);
  return document;
}

/// A map's members read its memory, so they are called in a kernel.
void print_tile_map(const winnow::TileMap<>& map, int tokens) {
  constexpr int size = winnow::map_tile;
  const int tiles = tokens / size;
  const Kokkos::View<char*> picture("picture", tiles * tiles);
  Kokkos::parallel_for(
      "classify_tiles", tiles * tiles, KOKKOS_LAMBDA(int i) {
        const auto status = map.status(0, {i / tiles * size, i % tiles * size}, {size, size});
        picture(i) =
            status == winnow::TileMaskStatus::full ? '.' : (status == winnow::TileMaskStatus::partial ? '+' : '#');
      });
  const auto cells = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace{}, picture);
  for (int i = 0; i < tiles * tiles; ++i) std::printf("%c%c", cells(i), i % tiles == tiles - 1 ? '\n' : ' ');
  const auto count = [&](char cell) { return std::count(cells.data(), cells.data() + cells.size(), cell); };
  std::printf("\n. %td skipped   # %td without the mask   + %td with a bit for each score\n", count('.'), count('#'),
              count('+'));
  std::printf("The map takes %zu bytes, where a bfloat16 tensor would take %d.\n", map.bytes(), 2 * tokens * tokens);
}

/// Each value is its document's number, so a token that attended to another document would get a different output.
int count_leaks(winnow::Context<>& ctx, const winnow::TileMap<>& map, const Kokkos::View<int*>& document) {
  const int tokens = document.extent_int(0);
  const Rows qk("qk", 1, tokens, heads, width);
  const Rows v("v", 1, tokens, heads, width);
  const Rows output("output", 1, tokens, heads, width);
  const int elements = tokens * heads * width;
  Kokkos::parallel_for(
      "fill", elements, KOKKOS_LAMBDA(int i) {
        qk.data()[i] = winnow::bfloat16(sinf(static_cast<float>(i)));
        v.data()[i] = winnow::bfloat16(static_cast<float>(document(i / (heads * width))));
      });

  winnow::masked_attention(ctx, qk, qk, v, map, output);
  ctx.check();

  int leaks = 0;
  Kokkos::parallel_reduce(
      "compare", elements,
      KOKKOS_LAMBDA(int i, int& sum) { sum += fabsf(float(output.data()[i]) - float(v.data()[i])) < 0.05F ? 0 : 1; },
      leaks);
  return leaks;
}

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  winnow::Context ctx{Kokkos::DefaultExecutionSpace{}};
  const auto document = make_document_ids({500, 90, 700, 246});
  const int tokens = document.extent_int(0);

  // Made once, it serves every layer. The mask is the same for all heads, so the shape names one.
  const auto map = winnow::make_tile_map(ctx, PackedDocuments{document},
                                         {.batch = 1, .heads = 1, .queries = tokens, .keys = tokens});
  print_tile_map(map, tokens);

  const int leaks = count_leaks(ctx, map, document);
  std::printf("%d outputs depend on another document.\n", leaks);
  return leaks == 0 ? 0 : 1;
}
