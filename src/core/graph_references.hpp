// Keeps memory alive for as long as a captured CUDA graph may use it.
#pragma once

#include <winnow/owner.hpp>

#include <Kokkos_Core.hpp>

#include <map>
#include <memory>
#include <set>

namespace winnow::detail {

/// The allocations that one graph shares.
class GraphReferences {
 public:
  void retain(const Owner& owner) { views_.try_emplace(owner.get_data(), owner); }
  void retain(const std::shared_ptr<const void>& object) { objects_.insert(object); }
  void merge(GraphReferences& other) {
    views_.merge(other.views_);
    objects_.merge(other.objects_);
  }

 private:
  std::map<const void*, Owner> views_;
  std::set<std::shared_ptr<const void>> objects_;
};

/// Moves `references` to those of the graph that `exec` is capturing. They last until that graph, and each executable
/// graph made from it, is destroyed.
template <class Exec>
void attach_to_captured_graph(const Exec& exec, GraphReferences& references);

/// Drops the references of destroyed graphs. CUDA's callback cannot do so, since freeing device memory is a CUDA call.
/// `Kokkos::finalize` drops all that remain.
void release_destroyed_graphs();

}  // namespace winnow::detail
