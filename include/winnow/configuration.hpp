#pragma once

#include <winnow/context.hpp>

#include <iosfwd>

namespace winnow {

/// Such as "0.1.0".
const char* version();

/// Prints the version, the back ends that the library holds, and the kernel that each op takes in this context, given
/// aligned Views of the specialized widths. An op's `plan_` function answers for given arguments.
template <class Exec>
void print_configuration(const Context<Exec>& ctx, std::ostream& out);

}  // namespace winnow
