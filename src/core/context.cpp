#include <winnow/context.hpp>
#include <winnow/device_guard.hpp>

#include "core/checks.hpp"
#include "core/graph_references.hpp"
#include "core/resources.hpp"

namespace winnow {

const char* describe(Fault fault) {
  switch (fault) {
    case Fault::none:
      return "no fault";
    case Fault::index_out_of_range:
      return "an index lies past the sequence or the cache";
    case Fault::unmapped_page:
      return "a position lies on an unmapped page";
    case Fault::position_out_of_range:
      return "the position is negative, past freqs_cis or int32, or has no row in the mask";
    case Fault::bad_offsets:
      return "the offsets decrease or are out of range";
    case Fault::nothing_to_sample:
      return "there is nothing to sample";
    case Fault::bad_setting:
      return "a per-row setting is out of range";
    case Fault::token_out_of_range:
      return "a token is out of range";
    case Fault::frequency_row_full:
      return "the frequency segment is full";
    case Fault::non_finite_input:
      return "an input holds NaN or infinity";
    case Fault::duplicate_token:
      return "the frequency segment holds a token twice";
    case Fault::tail_overwritten:
      return "the sequence was rewound to tokens that tails no longer holds";
  }
  return "unknown fault";
}

const char* name(Path path) {
  if (path == Path::automatic) return "automatic";
  return path == Path::portable ? "portable" : "hopper";
}

template <class Exec>
Context<Exec>::Context(const Exec& exec, const ContextOptions& options)
    : resources_(std::make_unique<detail::Resources<Exec>>(exec, options)) {}

template <class Exec>
Context<Exec>::Context(Context&& other) noexcept = default;

template <class Exec>
Context<Exec>& Context<Exec>::operator=(Context&& other) noexcept = default;

template <class Exec>
Context<Exec>::~Context() = default;

template <class Exec>
const Exec& Context<Exec>::exec() const {
  return resources_->exec();
}

template <class Exec>
void Context<Exec>::set_exec(const Exec& exec) {
  const auto lock = resources_->lock_for_call("Context::set_exec");
  resources_->set_exec(exec);
}

template <class Exec>
void Context<Exec>::check() {
  const detail::DeviceGuard guard(exec());
  const detail::Checks checks("Context::check");
  const auto lock = resources_->lock_for_call(checks.op());
  checks.require(!detail::Backend<Exec>::capturing(exec()), "cannot wait in graph capture");
  if constexpr (detail::is_cuda<Exec>) detail::release_destroyed_graphs();
  if (const auto fault = resources_->consume_fault()) throw Error(*fault);
}

template <class Exec>
void Context<Exec>::reserve(std::size_t bytes) {
  const auto lock = resources_->lock_for_call("Context::reserve");
  resources_->workspace("Context::reserve", bytes);
}

template <class Exec>
std::size_t Context<Exec>::workspace_bytes() const {
  return resources_->workspace_bytes();
}

template <class Exec>
bool Context<Exec>::supports(Path path) const {
  return path != Path::hopper || resources_->device().runs_sm90;
}

WINNOW_INSTANTIATE_CLASS(Context)

}  // namespace winnow
