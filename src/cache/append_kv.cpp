#include <winnow/kv_cache.hpp>

#include "cache/codec.hpp"
#include "cache/kv_rows.hpp"
#include "cache/token_kernel.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow {
namespace detail {

/// A token's keys and values are divided into vectors, and a work item has one for each lane. On the host, it
/// has a whole key or value.
struct KvAppend {
  using Target = std::uint8_t*;  // The first group's row.

  static constexpr int get_vector_size(bool is_simt) { return is_simt ? 8 : 64; }

  DynamicFloatTensor<3> keys;
  DynamicFloatTensor<3> values;
  KvRows cache;
  Divisor vector_count;  // Of one key or value.

  struct VectorIndex {
    int group;
    bool is_value;
    int column;
  };

  template <bool IsSimt>
  [[nodiscard]] WINNOW_INLINE VectorIndex locate_vector(int index) const {
    const int half = vector_count.quotient(index);
    return {half / 2, half % 2 == 1, vector_count.remainder(index) * get_vector_size(IsSimt)};
  }

  WINNOW_INLINE Target target(TokenPosition& position) const {
    if (position && !cache.scales().valid()) position = {.fault = Fault::bad_setting};
    return cache.first_group.find_token_row(position);
  }

  WINNOW_INLINE void fetch(int token, int item) const {
    constexpr int stride = 4;  // Vectors in half a cache line.
    WINNOW_UNROLL_BY(1)
    for (int index = 32 * item; index < min(32 * (item + 1), 2 * cache.groups * vector_count.value());
         index += stride) {
      const VectorIndex index_in_token = locate_vector<true>(index);
      prefetch((index_in_token.is_value ? values : keys).bytes.at(token, index_in_token.group, index_in_token.column));
    }
  }

  template <class Team>
  WINNOW_INLINE Fault move(const Team& team, Target first_row, int token, int item) const {
    const VectorIndex index = locate_vector<Team::is_simt>(item * Team::warp_size + team.lane());
    if (first_row == nullptr || index.group >= cache.groups) return Fault::none;
    if constexpr (Team::is_simt) return move_vector<Team>(first_row, token, index);
    Fault fault = Fault::none;
    for (int column = 0; column < cache.width; column += get_vector_size(false)) {
      fault = max(fault, move_vector<Team>(first_row, token, {index.group, index.is_value, column}));
    }
    return fault;
  }

 private:
  template <class Team>
  WINNOW_INLINE Fault move_vector(Target first_row, int token, VectorIndex index) const {
    const auto [group, is_value, column] = index;
    const int count = cache.width - column;
    const KvScales scales = cache.scales();
    std::uint8_t* target =
        first_row + group * cache.group_stride + (is_value ? cache.key_bytes() : 0) + column * cache.element_bytes();
    auto vector = load_any<get_vector_size(Team::is_simt)>(is_value ? values : keys, count, token, group, column);
    Fault fault = Fault::none;
    const auto encode = [&]<class Stored>(Stored /*type*/) {
      if constexpr (sizeof(Stored) == 1) fault = divide_by_scale<Team>(vector, is_value ? scales.value : scales.key);
      store_pack(target, to_pack<Stored>(vector), count);
    };
    if constexpr (!Team::is_simt) {
      // A separate return for FP8 is faster on a host core.
      if (cache.type == KvType::fp8) [[likely]] {
        encode(float8_e4m3{});
        return fault;
      }
    }
    with_stored_type(cache.type, encode);
    return fault;
  }
};

}  // namespace detail

template <class Exec>
void append_kv(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16, const float16, const float> keys,
               Tensor<Exec, 3, const bfloat16, const float16, const float> values, const RaggedBatch<Exec>& batch,
               const KvCache<Exec>& cache, const AppendKvOptions<Exec>& options) {
  const detail::Call call(ctx, "append_kv", options.enable_pdl);
  const std::int64_t tokens = keys.extent(0);
  const detail::Batch validated = detail::validate_batch(call, batch, tokens);
  const detail::KvRows rows = detail::validate_kv_cache(call, cache);
  call.writable("cache.storage", cache.storage);
  call.shape("cache.block_table", cache.block_table, {validated.sequences, cache.block_table.extent(1)});
  call.rows("keys", keys, {tokens, rows.groups, rows.width});
  call.rows("values", values, {tokens, rows.groups, rows.width});
  using detail::KvAppend;
  const int vector_count = detail::is_simt<Exec> ? detail::ceil_div(rows.width, KvAppend::get_vector_size(true)) : 1;
  const KvAppend mover{detail::DynamicFloatTensor<3>::from_tensor(keys),
                       detail::DynamicFloatTensor<3>::from_tensor(values), rows, detail::Divisor(vector_count)};
  detail::launch_over_tokens(
      call, "winnow::append_kv", validated, options.status, mover,
      {detail::ceil_div(2 * rows.groups * vector_count, detail::is_simt<Exec> ? 32 : 1),
       std::int64_t{rows.groups} * rows.width * (keys.element_bytes() + values.element_bytes())});
}

WINNOW_INSTANTIATE(append_kv)

}  // namespace winnow
