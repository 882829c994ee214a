// The masks that are stored in memory.
#pragma once

#include <winnow/masks/concept.hpp>
#include <winnow/masks/stored.hpp>
#include <winnow/tensor.hpp>

namespace winnow {

/// The maximum number of queries or keys of a stored mask, or of a sequence of `masked_attention`.
inline constexpr int max_mask_extent = 1 << 29;

namespace detail {

/// Throws `Error` for a shape that no kernel can read. A rank-3 tensor has no head axis, and a rank-2 one no batch axis
/// either.
StoredMask checked_mask_tensor(const void* data, MaskEncoding encoding, int element_bytes, int rank,
                               const std::int64_t* extents, const std::int64_t* strides, SequenceValues start_pos);

/// The allocations that a `StoredMask` reads.
struct StoredMaskOwners {
  Owner tensor{};
  Owner start_pos{};
  Owner map{};
};

}  // namespace detail

/// Adds `tensor [Q, Kn]`, `[B, Q, Kn]` or `[B, H, Q, Kn]`, with any strides, to the scores. An entry hides its key if
/// it is false, an integer 0, -inf, its type's lowest finite value or at most -2^100. Keys from Kn on are hidden.
///
/// Row r belongs to the query at position `start_pos[b]` + r. Without `start_pos`, an op gives it to query r of its
/// sequence, or to the query at position Kn - Q + r if no sequence has Q queries. B, H and Kn may be 1, to broadcast,
/// and so may Q without `start_pos`. The mask shares ownership of managed Views.
template <class Memory = Kokkos::DefaultExecutionSpace::memory_space>
class MaterializedMask : public MaskDefaults<MaterializedMask<Memory>> {
 public:
  template <int Rank>
  using Values = BasicTensor<Memory, Rank, const float, const bfloat16, const float16, const bool, const std::uint8_t,
                             const std::int8_t, const std::int16_t, const std::int32_t, const std::int64_t>;
  using StartPositions = BasicOffsetTensor<Memory, 1>;
  using device_type = MaterializedMask;

  template <class Data, class... Properties>
  explicit MaterializedMask(const Kokkos::View<Data, Properties...>& mask_tensor, const StartPositions& start_pos = {})
      : MaterializedMask(Values<int{Kokkos::View<Data, Properties...>::traits::rank}>(mask_tensor), start_pos) {}

  template <int Rank>
  explicit MaterializedMask(const Values<Rank>& mask_tensor, const StartPositions& start_pos = {})
      : stored_(
            detail::checked_mask_tensor(mask_tensor.data(), encoding_of(mask_tensor), mask_tensor.element_bytes(), Rank,
                                        mask_tensor.extents().data(), mask_tensor.strides().data(),
                                        start_pos ? detail::SequenceValues::of(start_pos) : detail::SequenceValues{})),
        owners_{mask_tensor.owner(), start_pos.owner()} {
    static_assert(Rank >= 2 && Rank <= 4, "winnow: a mask tensor is [Q, Kn], [B, Q, Kn] or [B, H, Q, Kn]");
  }

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "materialized"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "MaterializedMask"; }

  /// start_pos[b], or Kn - Q without it.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int get_start_pos(int batch) const { return stored_.start_of(batch); }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION bool is_multiple_of_2() const { return stored_.columns % 2 == 0; }

  using MaskDefaults<MaterializedMask>::mask;
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    return stored_.mask(coord, score);
  }

  [[nodiscard]] const detail::StoredMask& stored() const { return stored_; }
  [[nodiscard]] const detail::StoredMaskOwners& owners() const { return owners_; }

 private:
  template <int Rank>
  static detail::MaskEncoding encoding_of(const Values<Rank>& tensor) {
    if (tensor.template holds<float>()) return detail::MaskEncoding::float32;
    if (tensor.template holds<bfloat16>()) return detail::MaskEncoding::bfloat16;
    return tensor.template holds<float16>() ? detail::MaskEncoding::float16 : detail::MaskEncoding::boolean;
  }

  detail::StoredMask stored_;
  detail::StoredMaskOwners owners_;
};

template <class Data, class... Properties>
MaterializedMask(const Kokkos::View<Data, Properties...>&)
    -> MaterializedMask<typename Kokkos::View<Data, Properties...>::memory_space>;
template <class Data, class... Properties, class StartPositions>
MaterializedMask(const Kokkos::View<Data, Properties...>&, const StartPositions&)
    -> MaterializedMask<typename Kokkos::View<Data, Properties...>::memory_space>;

/// A mask that knows the status of each tile of `map_tile` x `map_tile` scores. `make_tile_map` makes one.
/// It shares ownership of the managed Views that it reads.
template <class Memory = Kokkos::DefaultExecutionSpace::memory_space>
class TileMap : public MaskDefaults<TileMap<Memory>> {
 public:
  TileMap(const detail::StoredMask& stored, const detail::StoredMaskOwners& owners, std::size_t bytes)
      : stored_(stored), owners_(owners), bytes_(bytes) {}

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "tile_map"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "TileMap"; }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION int get_start_pos(int batch) const { return stored_.start_of(batch); }
  /// The memory that the map owns.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  using MaskDefaults<TileMap>::mask;
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    return stored_.mask(coord, score);
  }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int seq, TileOffset offset, TileSize size) const {
    return stored_.status(seq, offset, size);
  }

  [[nodiscard]] const detail::StoredMask& stored() const { return stored_; }
  [[nodiscard]] const detail::StoredMaskOwners& owners() const { return owners_; }

 private:
  detail::StoredMask stored_;
  detail::StoredMaskOwners owners_;
  std::size_t bytes_;
};

}  // namespace winnow
