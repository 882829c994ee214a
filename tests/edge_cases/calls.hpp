// Small valid calls, whose arguments a test can then replace.
#pragma once

#include <winnow/winnow.hpp>

#include <numeric>

#include "mla/valid_call.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

using Ints = std::vector<int>;
using Longs = std::vector<std::int64_t>;
using oracle::Vector;

/// Its low word is a small, valid value.
inline constexpr std::int64_t past_int32 = (std::int64_t{1} << 32) + 1;

template <class Exec>
std::vector<Path> get_paths(const Context<Exec>& ctx) {
  return ctx.supports(Path::hopper) ? std::vector{Path::portable, Path::hopper} : std::vector{Path::portable};
}

template <class Exec, class T = bfloat16, class... Extents>
auto make_normal(std::uint64_t seed, Extents... extents) {
  return generated<Exec, T>(Normal{seed}, extents...);
}

template <class View>
Vector read_values(const View& view) {
  return upcast(to_vector(view));
}

inline Ints make_iota(int count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

template <class Exec>
Fault get_recorded_fault(Context<Exec>& ctx) {
  return catch_error([&] { ctx.check(); }).value_or(Error("")).fault();
}

/// Dense masked attention: 2 sequences, 2 heads of width 64.
template <class Exec>
struct DenseCall {
  DenseCall(int query_count, int key_count)
      : q(make_normal<Exec>(1, 2, query_count, 2, 64)), kv(make_normal<Exec>(2, 2, key_count, 2, 64)) {}

  Vector attend(const Mask<Exec>& mask) {
    const auto output = filled<Exec>(NAN, 2, q.extent(1), 2, 64);
    masked_attention(ctx, q, kv, kv, mask, output, options);
    return read_values(output);
  }

  Context<Exec> ctx;
  Array<Exec, bfloat16, 4> q;
  Array<Exec, bfloat16, 4> kv;
  MaskedAttentionOptions<Exec> options{};
};

/// Token selection: 2 sequences of 40 tokens, each with one new token, 4 heads and k = 8.
template <class Exec>
struct SelectionCall {
  Ints select(Path path = Path::automatic) {
    const auto codes = allocate<Exec, float8_e4m3>(2, 4, 128);
    const auto scales = allocate<Exec, float>(2, 4);
    quantize_index_queries(ctx, q, codes, scales, {.weights = weights});
    select_tokens(ctx, {codes, scales}, cache, batch, indices, {.path = path, .status = status});
    return to_vector(indices);
  }

  Context<Exec> ctx;
  Array<Exec, float, 3> q = make_normal<Exec, float>(1, 2, 4, 128);
  Array<Exec, float, 2> weights = filled<Exec>(1.0F, 2, 4);
  IndexCache<Exec> cache{make_normal<Exec, float8_e4m3>(2, 2, 64, 128), filled<Exec>(1.0F, 2, 64),
                         to_view<Exec>(Ints{0, 1}, 2, 1)};
  RaggedBatch<Exec> batch{to_view<Exec>(Ints{0, 1, 2}), filled<Exec>(40, 2)};
  Array<Exec, int, 2> indices = filled<Exec>(-7, 2, 8);
  Array<Exec, int> status = filled<Exec>(-7, 2);
};

}  // namespace winnow::test
