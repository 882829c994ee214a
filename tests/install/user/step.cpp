// One decode step, with nothing but Winnow and Kokkos.
#include <winnow/winnow.hpp>

#include <iostream>

template <class T>
using Rows = Kokkos::View<T, Kokkos::LayoutRight>;

template <class T, class... Extents>
Rows<T> filled(float value, Extents... extents) {
  const Rows<T> view("array", extents...);
  Kokkos::deep_copy(view, static_cast<typename Rows<T>::value_type>(value));
  return view;
}

template <class View>
auto on_host(const View& view) {
  return Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace{}, view);
}

int main() {
  using winnow::bfloat16;
  const Kokkos::ScopeGuard kokkos;
  winnow::Context ctx{Kokkos::DefaultExecutionSpace{}};
  winnow::print_configuration(ctx, std::cout);

  winnow::PageAllocator<> pages({.pages = 4, .page_size = 64, .sequences = 1, .max_context_length = 256});
  pages.grow(0, 1);
  pages.upload(ctx);
  const auto offsets = filled<int*>(0, 2);
  Kokkos::deep_copy(Kokkos::subview(offsets, 1), 1);
  const auto lengths = filled<int*>(0, 1);
  const winnow::RaggedBatch<> batch{offsets, lengths};
  const winnow::PagedCache<> cache{filled<std::uint8_t****>(0, 4, 1, 64, 656), pages.table()};
  const winnow::MlaLayer<> layer{.freqs_cis = filled<float**>(0.5F, 256, 64),
                                 .kv_norm_gamma = filled<float*>(1, 512),
                                 .w_uk = {filled<bfloat16***>(1.0F / 128, 16, 512, 128)},
                                 .w_uv = {filled<bfloat16***>(1.0F / 256, 16, 128, 512)}};

  // The token attends to itself alone. Its latent is normalised to ones, so every output is 512 / 256.
  const auto attended = filled<bfloat16***>(0, 1, 16, 128);
  const auto q = filled<bfloat16***>(1, 1, 16, 192);
  const auto kv = filled<bfloat16**>(3, 1, 576);
  const auto indices = filled<int**>(0, 1, 1);
  winnow::mla_decode(ctx, q, kv, layer, batch, cache, {indices}, attended);

  const auto logits = filled<float**>(0, 1, 1000);
  Kokkos::deep_copy(Kokkos::subview(logits, 0, 123), 50);
  const auto tokens = filled<int*>(-1, 1);
  winnow::sample_from_logits(ctx, logits, {.top_k = 50, .top_p = 0.9F}, tokens);
  winnow::advance(ctx, batch);
  ctx.check();

  const auto output = static_cast<float>(on_host(attended)(0, 15, 127));
  std::cout << "output " << output << ", token " << on_host(tokens)(0) << ", length " << on_host(lengths)(0) << '\n';
  return output == 2 && on_host(tokens)(0) == 123 && on_host(lengths)(0) == 1 ? 0 : 1;
}
