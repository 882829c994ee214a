// The masks that follow from positions alone.
#pragma once

#include <winnow/masks/range.hpp>
#include <winnow/tensor.hpp>

#include <string_view>

namespace winnow {
namespace detail {

inline constexpr int unbounded = KeyRange{}.last;

/// Returns `size`, and throws `Error` unless it is positive.
int positive_size(const char* mask, int size);

KOKKOS_INLINE_FUNCTION KeyRange window_of(int q, int window) {
  return q < 0 ? KeyRange{0, 0} : KeyRange{q < window ? 0 : q - window + 1, q + 1};
}

KOKKOS_INLINE_FUNCTION KeyRange chunk_of(int q, int chunk) {
  const int first = q - q % chunk;
  return q < 0 ? KeyRange{0, 0} : KeyRange{first, first < unbounded - chunk ? first + chunk : unbounded};
}

KOKKOS_INLINE_FUNCTION KeyRange keys_below(int length) { return {0, length > 0 ? length : 0}; }

}  // namespace detail

/// Masks no key.
struct NullMask : RangeMask<NullMask> {
  static constexpr bool is_monotonic = true;
  static constexpr bool check_mask_during_decoding = false;

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "null"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "NullMask"; }
  KOKKOS_INLINE_FUNCTION static KeyRange visible(int /*seq*/, int /*q*/) { return {}; }
};

/// Unmasks k <= q.
struct CausalMask : RangeMask<CausalMask> {
  static constexpr bool is_monotonic = true;
  static constexpr bool check_mask_during_decoding = false;

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "causal"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "CausalMask"; }
  KOKKOS_INLINE_FUNCTION static KeyRange visible(int /*seq*/, int q) { return detail::keys_below(q + 1); }
};

/// Unmasks q - window < k <= q.
class SlidingWindowMask : public RangeMask<SlidingWindowMask> {
 public:
  static constexpr bool is_monotonic = true;

  explicit SlidingWindowMask(int window) : window_(detail::positive_size(get_type_name(), window)) {}

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "sliding_window"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "SlidingWindowMask"; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int sliding_window_size() const { return window_; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION KeyRange visible(int /*seq*/, int q) const {
    return detail::window_of(q, window_);
  }

 private:
  int window_;
};

/// Unmasks q / chunk = k / chunk. It is not causal: intersect it with `CausalMask` for that.
class ChunkedMask : public RangeMask<ChunkedMask> {
 public:
  static constexpr bool is_monotonic = true;

  explicit ChunkedMask(int chunk) : chunk_(detail::positive_size(get_type_name(), chunk)) {}

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "chunked"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "ChunkedMask"; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int chunk_size() const { return chunk_; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION KeyRange visible(int /*seq*/, int q) const {
    return detail::chunk_of(q, chunk_);
  }

 private:
  int chunk_;
};

/// Unmasks k < lengths[b], for `lengths [B]` or `[1]`. It shares ownership of a managed View.
template <class Memory = Kokkos::DefaultExecutionSpace::memory_space>
class PaddingMask : public RangeMask<PaddingMask<Memory>> {
 public:
  static constexpr bool is_monotonic = true;

  explicit PaddingMask(const BasicIndexTensor<Memory, 1>& lengths)
      : lengths_(detail::SequenceValues::of(lengths)), owner_(lengths.owner()) {}

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "padding"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "PaddingMask"; }
  [[nodiscard]] const detail::SequenceValues& lengths() const { return lengths_; }
  [[nodiscard]] const detail::Owner& owner() const { return owner_; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION KeyRange visible(int seq, int /*q*/) const {
    const std::int64_t length = lengths_.get_int64(seq);
    return {0, length < 0 ? 0 : static_cast<int>(length < detail::unbounded ? length : detail::unbounded)};
  }

 private:
  detail::SequenceValues lengths_;
  detail::Owner owner_;
};

template <class Data, class... Properties>
PaddingMask(const Kokkos::View<Data, Properties...>&)
    -> PaddingMask<typename Kokkos::View<Data, Properties...>::memory_space>;

/// An intersection of the masks above, chosen at run time.
struct PositionMask : RangeMask<PositionMask> {
  static constexpr bool is_monotonic = true;

  int window = 0;  ///< 0 for none. A causal mask has an unbounded one.
  int chunk = 0;   ///< 0 for none.
  detail::SequenceValues lengths{};

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "position"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "PositionMask"; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int sliding_window_size() const {
    return window == detail::unbounded ? 0 : window;
  }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION KeyRange visible(int seq, int q) const {
    KeyRange range = window > 0 ? detail::window_of(q, window) : KeyRange{};
    if (chunk > 0) range = range & detail::chunk_of(q, chunk);
    return lengths ? range & detail::keys_below(lengths[seq]) : range;
  }
};

/// "null" or "causal"; or with a `size`, "sliding_window" (or "sliding_window_causal"), "chunked" or "chunked_causal".
/// Throws `Error` for the rest.
PositionMask mask_named(std::string_view name, int size = 0);

}  // namespace winnow
