// The effects of the suffixes +unaligned, +pageP, +skewed, +correlated and +fp8_products on the inputs of any case.
#pragma once

#include <Kokkos_Core.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "support/views.hpp"

namespace winnow::perf {

using Exec = Kokkos::DefaultExecutionSpace;

/// The lengths of concatenated sequences.
struct Lengths {
  int first;
  int others;

  [[nodiscard]] KOKKOS_FUNCTION int get_length(int sequence) const { return sequence == 0 ? first : others; }
  /// The sum of the lengths before a sequence.
  [[nodiscard]] KOKKOS_FUNCTION int get_start(int sequence) const {
    return sequence == 0 ? 0 : first + (sequence - 1) * others;
  }
  [[nodiscard]] KOKKOS_FUNCTION int find_sequence(int i) const { return i < first ? 0 : 1 + (i - first) / others; }

  [[nodiscard]] std::vector<std::int32_t> all(int sequences) const;
  [[nodiscard]] std::vector<std::int32_t> offsets(int sequences) const;
};

class Variant {
 public:
  static constexpr const char* pattern =
      R"((\+unaligned)?(?:\+page([1-9]\d*))?(\+skewed)?(\+correlated)?(\+fp8_products)?)";

  /// `suffixes` match `pattern`.
  explicit Variant(const std::string& suffixes);

  int page_size();
  bool is_correlated() { return consume(correlated_) != 0; }
  bool uses_fp8_products() { return consume(fp8_products_) != 0; }
  /// With +skewed, every sequence but the first has a 64th of `full`, and at least `min_length`.
  Lengths lengths(int full, int min_length = 1);

  /// With +unaligned, a copy that starts one element past an aligned address, and lives as long as this object.
  template <class View>
  View apply_alignment(const View& view) {
    if (!consume(unaligned_)) return view;
    char* copy = shift(test::bytes_of(view), sizeof(*view.data()));
    return View(reinterpret_cast<typename View::pointer_type>(copy), view.layout());
  }

  /// Throws if the case ignored a suffix, so that no time is recorded under a false name.
  void check_used() const;

 private:
  using Bytes = test::Array<Exec, char>;

  struct Setting {
    int value = 0;
    bool used = false;
  };

  static int consume(Setting& setting) {
    setting.used = true;
    return setting.value;
  }
  char* shift(const Kokkos::View<char*, Exec::memory_space, Kokkos::MemoryUnmanaged>& bytes, std::size_t distance);

  Setting unaligned_;
  Setting page_size_;
  Setting skewed_;
  Setting correlated_;
  Setting fp8_products_;
  std::vector<Bytes> copies_;
};

}  // namespace winnow::perf
