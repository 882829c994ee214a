#pragma once

#include <winnow/tensor.hpp>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <type_traits>

#include "core/graph_references.hpp"
#include "core/overlap.hpp"

namespace winnow::detail {

template <class Space, int Rank, class... Elements>
MemoryLayout get_layout(const BasicTensor<Space, Rank, Elements...>& tensor) {
  MemoryLayout layout{reinterpret_cast<std::intptr_t>(tensor.data()), {}, {}, Rank, tensor.element_bytes()};
  for (int axis = 0; axis < Rank; ++axis) {
    layout.extents[axis] = tensor.extent(axis);
    layout.strides[axis] = tensor.stride(axis) * tensor.element_bytes();
  }
  return layout;
}

/// The tensors of one call, for the checks that compare them with each other.
class ArgumentList {
 public:
  struct Argument {
    std::string_view name;
    MemoryLayout layout;
    bool is_output;
    std::string_view may_alias;  // The name of an argument whose overlap with this one the op handles.
  };

  /// A tensor is an output if its declared element types are not const. `name` is a string literal.
  template <class Space, int Rank, class... Elements>
  void add(std::string_view name, const BasicTensor<Space, Rank, Elements...>& tensor, bool is_output = false) {
    if (tensor.data() == nullptr) return;
    add(name, get_layout(tensor), is_output || (!std::is_const_v<Elements> && ...));
    retain(tensor.owner());
  }

  void add(std::string_view name, const MemoryLayout& layout, bool is_output) {
    Argument* argument = find(name);
    if (argument == nullptr) argument = &(arguments_.at(count_++) = {name, layout, false, {}});
    argument->is_output |= is_output;
  }

  void allow_overlap(std::string_view first, std::string_view second) {
    if (Argument* argument = find(first)) argument->may_alias = second;
  }

  /// During graph capture, keeps an allocation alive for as long as the graph.
  template <class Reference>
  void retain(const Reference& reference) {
    if (graph_references != nullptr) graph_references->retain(reference);
  }

  [[nodiscard]] std::span<const Argument> get_all() const { return {arguments_.data(), count_}; }

  GraphReferences* graph_references = nullptr;  // Set during graph capture.

 private:
  Argument* find(std::string_view name) {
    Argument* end = arguments_.data() + count_;
    Argument* found = std::find_if(arguments_.data(), end, [=](const Argument& other) { return other.name == name; });
    return found != end ? found : nullptr;
  }

  std::array<Argument, 24> arguments_;
  std::size_t count_ = 0;
};

}  // namespace winnow::detail
