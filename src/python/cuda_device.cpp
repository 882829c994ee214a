#include "cuda_device.hpp"

#ifdef KOKKOS_ENABLE_CUDA

#include <winnow/error.hpp>

#include <map>
#include <string>
#include <utility>

namespace winnow::python {
namespace {

void check_cuda(cudaError_t result, const char* function) {
  if (result != cudaSuccess) throw Error(std::string("winnow: ") + function + ": " + cudaGetErrorString(result));
}

/// Permits this thread to allocate memory while a graph is being captured.
class RelaxedCaptureGuard {
 public:
  RelaxedCaptureGuard() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCaptureGuard(const RelaxedCaptureGuard&) = delete;
  RelaxedCaptureGuard& operator=(const RelaxedCaptureGuard&) = delete;
  ~RelaxedCaptureGuard() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

int get_current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "cudaGetDevice");
  return device;
}

int get_device_count() {
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  return count;
}

bool is_capturing(cudaStream_t stream) {
  if (stream == nullptr) return false;  // The legacy default stream cannot be captured.
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

const Kokkos::Cuda& get_cuda_instance(int device, cudaStream_t stream) {
  // Never destroyed: an instance's destructor synchronizes its stream, which may be capturing or already destroyed. An
  // instance stores only the handle, so it stays valid if CUDA reuses that for a new stream. Guarded by the GIL.
  static auto& instances = *new std::map<std::pair<int, cudaStream_t>, Kokkos::Cuda>;
  const std::pair key{device, stream};
  if (const auto found = instances.find(key); found != instances.end()) return found->second;

  // The constructor enqueues nothing on `stream`. It allocates, and calls cudaMemset on the legacy default stream,
  // which does not synchronize with a non-blocking stream such as PyTorch's.
  const RelaxedCaptureGuard relaxed_capture;
  check_cuda(cudaSetDevice(device), "cudaSetDevice");  // Kokkos needs a current CUDA context on this thread.
  return instances.try_emplace(key, stream).first->second;
}

}  // namespace winnow::python

#endif
