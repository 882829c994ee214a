#include "context.hpp"

#include <fmt/format.h>
#include <nanobind/stl/string.h>

#include "cuda_call.hpp"
#include "cuda_device.hpp"
#include "module.hpp"

namespace winnow::python {
namespace {

std::string format_device(int device) { return device == host_device ? "cpu" : fmt::format("cuda:{}", device); }

/// Returns the index of the GPU that `name` denotes, or `host_device`.
int parse_device(const std::string& name) {
  if (name == "cpu") return host_device;
#ifdef KOKKOS_ENABLE_CUDA
  if (name == "cuda") return get_current_device();
  const int device_count = get_device_count();
  for (int device = 0; device < device_count; ++device) {
    if (name == format_device(device)) return device;
  }
  throw Error(fmt::format("winnow::Context: device is '{}', expected 'cpu', 'cuda' or 'cuda:N' with N < {}", name,
                          device_count));
#else
  throw Error(
      fmt::format("winnow::Context: device is '{}', expected 'cpu', since this build's Kokkos has no CUDA", name));
#endif
}

}  // namespace

AnyContext::AnyContext(const std::string& device, [[maybe_unused]] std::uintptr_t stream, std::uint64_t seed)
    : device_(parse_device(device)) {
  const auto kokkos = acquire_kokkos(device_);
#ifdef KOKKOS_ENABLE_CUDA
  if (device_ != host_device) {
    stream_ = reinterpret_cast<cudaStream_t>(stream);
    const detail::DeviceGuard guard(device_);
    const Kokkos::Cuda& exec = get_cuda_instance(device_, stream_);
    if (device != "cuda" && exec.cuda_device() != device_) {
      throw Error(fmt::format("winnow::Context: stream is on cuda:{}, expected {}", exec.cuda_device(), device));
    }
    device_ = exec.cuda_device();
    context_ = share_on_device(device_, Variant(Context<Kokkos::Cuda>(exec, {seed})));
    return;
  }
#endif
  context_ = share_on_device(device_, Variant(Context(Kokkos::DefaultHostExecutionSpace{}, {seed})));
}

void AnyContext::run_call(const std::function<void()>& body) {
#ifdef KOKKOS_ENABLE_CUDA
  if (auto* context = std::get_if<Context<Kokkos::Cuda>>(context_.get())) {
    const detail::DeviceGuard guard(device_);
    CudaCall call(*context, stream_);
    try {
      body();
    } catch (...) {
      call.finish();
      throw;
    }
    return call.finish();
  }
#endif
  body();
}

void bind_context(nb::module_& m) {
  const bool has_cuda = std::variant_size_v<AnyContext::Variant> > 1;
  m.attr("devices") = has_cuda ? nb::make_tuple("cpu", "cuda") : nb::make_tuple("cpu");

  const auto check = [](AnyContext& self) {
    self.visit([](auto& ctx) {
      CudaCall::follow_last_framework();
      ctx.check();
    });
  };
  const auto reserve = [](AnyContext& self, std::size_t bytes) {
    self.visit([&](auto& ctx) {
      CudaCall::follow_last_framework();
      ctx.reserve(bytes);
    });
  };
  nb::class_<AnyContext>(m, "Context",
                         "Runs ops on 'cpu', on 'cuda' (the current GPU) or on 'cuda:N'. CUDA calls are ordered with "
                         "the current stream of their arrays' framework, and with `stream` if that handle is not 0.")
      .def(nb::init<const std::string&, std::uintptr_t, std::uint64_t>(), "device"_a = "cpu", nb::kw_only(),
           "stream"_a = 0, "seed"_a = 0)
      .def("check", check, "Waits for this context's calls and the current stream, then raises a recorded fault.")
      .def("reserve", reserve, "bytes"_a)
      .def(
          "supports",
          [](const AnyContext& self, Path path) {
            return self.inspect([&](const auto& ctx) { return ctx.supports(path); });
          },
          "path"_a)
      .def_prop_ro("device", [](const AnyContext& self) { return format_device(self.get_device()); })
      .def_prop_ro(
          "workspace_bytes",
          [](const AnyContext& self) { return self.inspect([](const auto& ctx) { return ctx.workspace_bytes(); }); })
      .def_prop_ro("concurrency", [](const AnyContext& self) {
        return self.inspect([](const auto& ctx) { return ctx.exec().concurrency(); });
      });
}

}  // namespace winnow::python
