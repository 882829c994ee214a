// How masks cross into the compiled library.
#pragma once

#include <winnow/masks/materialized.hpp>
#include <winnow/masks/runtime.hpp>

#include <span>

namespace winnow {

/// Holds any built-in mask, a tile map, or an intersection or union of them. A union takes position masks only, and an
/// intersection at most one tensor or map. For any other mask, pass what `make_tile_map` makes of it.
template <class Memory>
class BasicMask : public detail::RuntimeMask {
 public:
  /// Masks no key.
  BasicMask() = default;

  template <MaskFunction M>
  BasicMask(const M& mask) {  // NOLINT(google-explicit-constructor)
    static_cast<RuntimeMask&>(*this) = lowered(mask);
  }

  [[nodiscard]] std::span<const detail::Owner> get_owners() const { return {owners_, owner_count_}; }

 private:
  template <class Other>
  static void require_reachable() {
    static_assert(Kokkos::SpaceAccessibility<Memory, Other>::accessible,
                  "winnow: the context's execution space cannot access this mask's memory space");
  }

  static RuntimeMask lowered(const PositionMask& range) { return {{}, 1, {range}, {}}; }
  static RuntimeMask lowered(const NullMask& /*mask*/) { return {}; }
  static RuntimeMask lowered(const CausalMask& /*mask*/) { return lowered(PositionMask{{}, detail::unbounded}); }
  static RuntimeMask lowered(const SlidingWindowMask& mask) {
    return lowered(PositionMask{{}, mask.sliding_window_size()});
  }
  static RuntimeMask lowered(const ChunkedMask& mask) { return lowered(PositionMask{{}, 0, mask.chunk_size()}); }

  template <class Other>
  RuntimeMask lowered(const PaddingMask<Other>& mask) {
    require_reachable<Other>();
    add_owner(mask.owner());
    return lowered(PositionMask{{}, 0, 0, mask.lengths()});
  }

  template <class Other>
  RuntimeMask lowered(const MaterializedMask<Other>& mask) {
    require_reachable<Other>();
    add_owners(mask.owners());
    return {{}, 1, {}, mask.stored()};
  }

  RuntimeMask lowered(const TileMap<Memory>& map) {
    add_owners(map.owners());
    return {{}, 1, {}, map.stored()};
  }

  RuntimeMask lowered(const BasicMask& mask) {
    for (const detail::Owner& owner : mask.get_owners()) add_owner(owner);
    return mask;
  }

  template <class A, class B>
  RuntimeMask lowered(const MaskIntersection<A, B>& both) {
    return detail::intersection_of(lowered(both.first), lowered(both.second));
  }

  template <class A, class B>
  RuntimeMask lowered(const MaskUnion<A, B>& either) {
    return detail::union_of(lowered(either.first), lowered(either.second));
  }

  template <class Custom>
  static RuntimeMask lowered(const Custom& /*mask*/) {
    static_assert(sizeof(Custom) == 0,
                  "winnow: pass make_tile_map(ctx, mask, shape) for a mask of your own or of another memory space");
    return {};
  }

  /// A mask with more owners than fit has too many parts as well, and its constructor throws.
  void add_owner(const detail::Owner& owner) {
    if (owner.get_data() != nullptr && owner_count_ < max_owners) owners_[owner_count_++] = owner;
  }

  void add_owners(const detail::StoredMaskOwners& owners) {
    add_owner(owners.tensor);
    add_owner(owners.start_pos);
    add_owner(owners.map);
  }

  static constexpr std::size_t max_owners = max_ranges + 3;
  detail::Owner owners_[max_owners];
  std::size_t owner_count_ = 0;
};

/// The mask argument of an op that runs on `Exec`.
template <class Exec = Kokkos::DefaultExecutionSpace>
using Mask = BasicMask<typename Exec::memory_space>;

}  // namespace winnow
