// Problems that reach the expanded route of mla_decode, which only the sm90 path has.
#pragma once

#include "shared_keys.hpp"

namespace winnow::test {

inline Target get_sm90_target() {
  return {std::type_identity<Kokkos::DefaultExecutionSpace>{}, Path::hopper, "Cuda, hopper"};
}

inline bool has_sm90_path() { return Context<>().supports(Path::hopper); }

}  // namespace winnow::test
