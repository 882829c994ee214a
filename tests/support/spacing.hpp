#pragma once

namespace winnow::test {

/// How an argument lies in memory, in elements.
struct Spacing {
  int offset = 0;           ///< From an aligned address.
  int padding = 0;          ///< Added to the stride of every axis but the last.
  int step = 1;             ///< The stride of an argument of rank 1.
  bool uses_int64 = false;  ///< int32 values pass as int64 to each argument that takes it.

  bool keeps_alignment(int elements) const { return offset % elements == 0 && padding % elements == 0; }
};

}  // namespace winnow::test
