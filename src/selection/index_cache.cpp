// The ops that quantize the indexer's keys and queries. A warp takes a row.
#include <winnow/index_cache.hpp>

#include "cache/index_keys.hpp"
#include "cache/key_codec.hpp"
#include "cache/token_kernel.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow {
namespace detail {

/// E4M3 has its own instances of both kernels, which the other formats' code would slow by a tenth.
template <bool IsE4m3>
struct AppendKeyOperation {
  struct Target {
    RowAddress row;
    float* scale;  // Only for E4M3.
  };

  DynamicFloatTensor<2> keys;
  IndexKeys cache;

  WINNOW_INLINE Target target(TokenPosition& location) const {
    if (cache.codes.find_token_row(location) == nullptr) return {};
    const int page = cache.find_page(location.sequence, location.position);
    const int slot = cache.get_slot(location.position);
    return {cache.codes.get_address(page, slot), cache.scales.at(page, slot)};
  }

  WINNOW_INLINE void fetch(int token, int /*item*/) const { prefetch_elements(keys.bytes, cache.width, token); }

  template <class Team>
  WINNOW_INLINE Fault move(const Team& team, Target target, int token, int /*item*/) const {
    if (target.row.data == nullptr) return Fault::none;
    if (!IsE4m3 && cache.format == IndexFormat::bf16) return store_bfloat16(team, target.row.data, token);
    const auto [scale, fault] =
        KeyEncoder{cache.width}.encode(team, keys, {target.row.data, IsE4m3 ? nullptr : target.row.scales}, token);
    if (IsE4m3 && team.lane() == 0) *target.scale = scale;
    return fault;
  }

 private:
  template <class Team>
  WINNOW_INLINE Fault store_bfloat16(const Team& team, std::uint8_t* row, int token) const {
    constexpr int n = Team::is_simt ? 4 : 16;
    Fault fault = Fault::none;
    WINNOW_UNROLL_BY(1)
    for (int column = team.lane() * n; column < cache.width; column += Team::warp_size * n) {
      const auto values = to_pack<bfloat16>(keys.load<n>(cache.width - column, token, column));
      fault = max(fault, check_finite(to_floats(values)));
      store_pack(row + column * sizeof(bfloat16), values, cache.width - column);
    }
    return fault;
  }
};

/// A team takes `team_rows` consecutive (token, head) rows.
template <bool IsE4m3>
struct QuantizeQueriesKernel {
  static constexpr int threads = 256;

  DynamicFloatTensor<3> q;
  Strided<const float, 2> weights;
  Strided<std::uint8_t, 3> codes;
  Strided<std::uint8_t, 3> block_scales;  // Only for MXFP4.
  Strided<float, 2> scales;
  Divisor heads;
  int width;
  std::int64_t rows;
  int team_rows;
  bool applies_hadamard;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const std::int64_t first = std::int64_t{team.league_rank()} * team_rows;
    const int count = static_cast<int>(min<std::int64_t>(team_rows, rows - first));
    const auto first_token = static_cast<int>(first / heads.value());
    const auto first_head = static_cast<int>(first % heads.value());
    const auto get_coordinates = [&](int i) {
      return std::pair(first_token + heads.quotient(first_head + i), heads.remainder(first_head + i));
    };
    if (Team::is_simt && team.rank() < count) {
      const auto [token, head] = get_coordinates(team.rank());
      prefetch_elements(q.bytes, width, token, head);
    }
    for (int i = team.warp(); i < count; i += Team::warps) {
      const auto [token, head] = get_coordinates(i);
      const float scale =
          KeyEncoder{width, applies_hadamard}
              .encode(team, q, {codes.at(token, head), IsE4m3 ? nullptr : block_scales.at(token, head)}, token, head)
              .first;
      if (team.lane() == 0) scales(token, head) = weights ? scale * weights(token, head) : scale;
    }
  }
};

}  // namespace detail

template <class Exec>
void append_index_keys(Context<Exec>& ctx, Tensor<Exec, 2, const bfloat16, const float> keys,
                       const RaggedBatch<Exec>& batch, const IndexCache<Exec>& cache,
                       const IndexCacheOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "append_index_keys", options.enable_pdl);
  const std::int64_t tokens = keys.extent(0);
  const Batch device_batch = validate_batch(call, batch, tokens);
  const IndexKeys rows = validate_keys(call, cache, device_batch);
  check_writable(call, cache);
  call.rows("keys", keys, {tokens, rows.width});
  const auto launch_format = [&]<bool IsE4m3>(std::bool_constant<IsE4m3> /*is_e4m3*/) {
    launch_over_tokens(call, "winnow::append_index_keys", device_batch, options.status,
                       AppendKeyOperation<IsE4m3>{DynamicFloatTensor<2>::from_tensor(keys), rows},
                       {1, std::int64_t{rows.width} * keys.element_bytes()});
  };
  rows.format == IndexFormat::e4m3 ? launch_format(std::true_type{}) : launch_format(std::false_type{});
}

template <class Exec>
void quantize_index_queries(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16, const float> q,
                            Tensor<Exec, 3, float8_e4m3, std::uint8_t> codes, Tensor<Exec, 2, float> scales,
                            const QuantizeOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "quantize_index_queries", options.enable_pdl);
  const auto [tokens, heads, width] = q.extents();
  call.in_range("the number of tokens", tokens, 0, int32_max);
  call.in_range("the number of heads", heads, 0, 1 << 16);
  call.in_range("the width of a head", width, 1, max_index_width);
  check_hadamard_width(call, options.apply_hadamard, width);
  call.rows("q", q, q.extents());
  const IndexFormat format = validate_format(call, codes, "block_scales", options.block_scales);
  if (format == IndexFormat::mxfp4)
    call.require(width % 2 == 0, "q has heads of {} values, expected an even width for MXFP4", width);
  call.rows("codes", codes, {tokens, heads, count_codes(format, width)});
  call.shape("scales", scales, {tokens, heads});
  call.optional_shape("weights", options.weights, {tokens, heads});
  if (is_same_array(get_layout(scales), get_layout(options.weights)))
    call.arguments().allow_overlap("scales", "weights");
  call.start();
  const std::int64_t rows = tokens * heads;
  const auto team_rows = static_cast<int>(8 * clamp<std::int64_t>(rows / (64 * call.device().sm_count), 1, 8));
  const auto launch_format = [&]<bool IsE4m3>(std::bool_constant<IsE4m3> /*is_e4m3*/) {
    launch(call, "winnow::quantize_index_queries", {ceil_div(rows, team_rows)},
           QuantizeQueriesKernel<IsE4m3>{DynamicFloatTensor<3>::from_tensor(q), strided(options.weights),
                                         strided_bytes(codes), strided_bytes(options.block_scales), strided(scales),
                                         Divisor(max(static_cast<int>(heads), 1)), static_cast<int>(width), rows,
                                         team_rows, options.apply_hadamard});
  };
  format == IndexFormat::e4m3 ? launch_format(std::true_type{}) : launch_format(std::false_type{});
}

WINNOW_INSTANTIATE(append_index_keys)
WINNOW_INSTANTIATE(quantize_index_queries)

}  // namespace winnow
