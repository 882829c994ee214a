#include "model.hpp"

#include <cmath>
#include <functional>
#include <numeric>

#include "gemm.hpp"
#include "support/generate.hpp"

namespace demo {

using namespace winnow::synthetic;
using winnow::test::allocate;
using winnow::test::Normal;

using Elements = Kokkos::RangePolicy<Exec, Kokkos::IndexType<std::size_t>>;

/// Weights [in, out] that multiply the deviation of their input by `gain`.
Array<float, 2> make_dense_weights(std::uint64_t seed, int in, int out, float gain = 1) {
  return winnow::test::generated<Exec, float>(Normal{seed, gain / std::sqrt(static_cast<float>(in))}, in, out);
}

/// Copies `width` columns of `from`, from column `first` on.
template <class T>
void copy_columns(const Array<float, 2>& from, std::size_t first, T* to, std::size_t width) {
  Kokkos::parallel_for(
      "copy_columns", Elements(0, from.extent(0) * width),
      KOKKOS_LAMBDA(std::size_t i) { to[i] = static_cast<T>(from(i / width, first + i % width)); });
}

IndexerBuffers::IndexerBuffers(const Sizes& sizes)
    : q("index_q", sizes.batch, index_heads, index_width),
      codes("index_codes", sizes.batch, index_heads, index_width),
      weights("index_weights", sizes.batch, index_heads),
      indices("indices", sizes.batch, sizes.keys) {}

Model::Model(const Sizes& sizes, std::vector<Projection> projections, int value_width)
    : projections_(std::move(projections)),
      hidden_(allocate<Exec, float>(sizes.batch, sizes.hidden)),
      projected_("projected", sizes.batch,
                 std::transform_reduce(projections_.begin(), projections_.end(), std::size_t{0}, std::plus{},
                                       std::mem_fn(&Projection::width))),
      attended_("attended", sizes.batch, sizes.heads * value_width),
      w_in_(make_dense_weights(101, sizes.hidden, projected_.extent_int(1))),
      w_out_(make_dense_weights(103, attended_.extent_int(1), sizes.hidden, 4)),
      w_vocab_(make_dense_weights(104, sizes.hidden, sizes.vocab, 2)) {}

void Model::project_in(const Array<std::int32_t>& tokens) const {
  const auto hidden = hidden_;
  Kokkos::parallel_for(
      "embed", Elements(0, hidden.size()), KOKKOS_LAMBDA(std::size_t i) {
        const auto token = static_cast<std::uint64_t>(tokens(i / hidden.extent(1)));
        hidden.data()[i] = Normal{~token}(i % hidden.extent(1));
      });
  multiply_matrices(hidden_, w_in_, 0.0F, projected_);
  std::size_t column = 0;
  for (const Projection& projection : projections_) {
    std::visit([&](auto* data) { copy_columns(projected_, column, data, projection.width); }, projection.data);
    column += projection.width;
  }
}

void Model::project_out(const Array<bfloat16, 3>& attended, const Array<float, 2>& logits) const {
  const auto converted = attended_;
  Kokkos::parallel_for(
      "upcast", Elements(0, converted.size()),
      KOKKOS_LAMBDA(std::size_t i) { converted.data()[i] = static_cast<float>(attended.data()[i]); });
  multiply_matrices(attended_, w_out_, 1.0F, hidden_);
  multiply_matrices(hidden_, w_vocab_, 0.0F, logits);
}

}  // namespace demo
