#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace winnow {

/// What a kernel found wrong with the data of one row. These are the values of a `status` View.
enum class Fault : std::int32_t {
  none = 0,
  index_out_of_range = 1,     ///< A key index is past its sequence or the cache.
  unmapped_page = 2,          ///< A position has no page, or its page is not in the cache.
  position_out_of_range = 3,  ///< A position is negative, past the rotary table or int32, or has no row in the mask.
  bad_offsets = 4,            ///< Offsets decrease, or point outside what they describe.
  nothing_to_sample = 5,      ///< A row has no entry that could be drawn.
  bad_setting = 6,            ///< A per-row setting, such as k or p, is out of its range.
  token_out_of_range = 7,     ///< A token is outside the vocabulary.
  frequency_row_full = 8,     ///< A new token found no free entry in its segment.
  non_finite_input = 9,       ///< A NaN or an infinity would otherwise leave no trace in the output.
  duplicate_token = 10,       ///< A segment of a frequency table holds a token twice.
  tail_overwritten = 11,      ///< A sequence was rewound to tokens that its row of `tails` no longer holds.
};

/// The cause in words, as messages give it.
const char* describe(Fault fault);

/// A bad argument, thrown before any launch, or a fault that an earlier kernel recorded.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, Fault fault = Fault::none, std::int64_t row = -1)
      : std::runtime_error(message), fault_(fault), row_(row) {}

  /// `Fault::none` unless a kernel recorded this error.
  [[nodiscard]] Fault fault() const noexcept { return fault_; }
  /// The row of a recorded fault, otherwise -1.
  [[nodiscard]] std::int64_t row() const noexcept { return row_; }

 private:
  Fault fault_;
  std::int64_t row_;
};

}  // namespace winnow
