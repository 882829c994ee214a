#pragma once

#include <winnow/error.hpp>

#include <Kokkos_Core.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace winnow {
namespace detail {
template <class Exec>
class Call;
template <class Exec>
class Resources;
}  // namespace detail

/// Which kernel an op runs. Forcing one that cannot run throws.
enum class Path {
  automatic,  ///< The fastest that fits the device and the arguments.
  portable,   ///< The kernel that runs on every back end.
  hopper,     ///< The wgmma kernel, for compute capability 9.0.
};

const char* name(Path path);

/// Converts to the default options of any op. The library defines those, so a call that uses them compiles quickly.
struct Defaults {
  template <class Options>
  operator const Options&() const noexcept;  // NOLINT(google-explicit-constructor)
};
inline constexpr Defaults defaults;

struct ContextOptions {
  std::uint64_t seed = 0;  ///< Of the context's own generator.
};

/// An execution-space instance with a workspace and a fault record. Every op takes one and runs asynchronously on its
/// instance. A call throws while another thread is using the context; different contexts are independent.
template <class Exec = Kokkos::DefaultExecutionSpace>
class Context {
 public:
  using execution_space = Exec;
  using memory_space = typename Exec::memory_space;

  explicit Context(const Exec& exec = Exec{}, const ContextOptions& options = {});
  Context(const Context&) = delete;
  Context(Context&& other) noexcept;
  Context& operator=(const Context&) = delete;
  Context& operator=(Context&& other) noexcept;
  /// Waits for queued work, and prints a fault that nobody has seen.
  ~Context();

  [[nodiscard]] const Exec& exec() const;

  /// Runs later calls on `exec`, an instance on the same device, with the same workspace, generator and fault record.
  /// They are ordered after the work queued so far, unless only one of the two instances is capturing a graph.
  void set_exec(const Exec& exec);

  /// Waits for queued work, then throws `Error` if a kernel met bad data, and clears the record.
  void check();

  /// Grows the workspace to at least `bytes`, so that later calls allocate nothing. Throws during graph capture.
  /// Earlier workspaces live as long as the context and the graphs captured from it, whose work may use them.
  void reserve(std::size_t bytes);
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// Whether this build and device can run `path`.
  [[nodiscard]] bool supports(Path path) const;

 private:
  friend class detail::Call<Exec>;
  std::unique_ptr<detail::Resources<Exec>> resources_;
};

}  // namespace winnow
