#pragma once

#include <winnow/error.hpp>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace winnow::test {

inline std::optional<Error> catch_error(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

inline std::string get_error_message(const std::function<void()>& call) {
  return catch_error(call).value_or(Error("nothing was thrown")).what();
}

/// What a status View holds after these faults.
inline std::vector<std::int32_t> statuses(const std::vector<Fault>& faults) {
  std::vector<std::int32_t> codes(faults.size());
  std::transform(faults.begin(), faults.end(), codes.begin(), [](Fault fault) { return static_cast<int>(fault); });
  return codes;
}

}  // namespace winnow::test
