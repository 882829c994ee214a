#pragma once

#include "core/call.hpp"
#include "support/views.hpp"

namespace winnow::test {

/// Grows a context's workspace to what a plan asks for, and fills it. Returns its size.
template <class Exec>
std::size_t poison_workspace(Context<Exec>& ctx, std::size_t bytes, std::uint8_t byte = 0xFF) {
  std::byte* workspace = detail::Call<Exec>(ctx, "test").resources().workspace("test", bytes);
  Kokkos::deep_copy(Array<Exec, std::uint8_t>(reinterpret_cast<std::uint8_t*>(workspace), ctx.workspace_bytes()), byte);
  return ctx.workspace_bytes();
}

}  // namespace winnow::test
