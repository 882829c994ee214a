// Captures work into a CUDA graph. Also used by perf/.
#pragma once

#include <Kokkos_Core.hpp>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef KOKKOS_ENABLE_CUDA
namespace winnow::test {

inline void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

class CudaGraph {
 public:
  /// Records what `enqueue` puts on the stream of `exec`, without running it.
  CudaGraph(const Kokkos::Cuda& exec, const std::function<void()>& enqueue) : stream_(exec.cuda_stream()) {
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    try {
      enqueue();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check_cuda(cudaStreamEndCapture(stream_, &graph));
    check_cuda(cudaGraphInstantiate(&executable_, graph));
    kernel_names = get_kernel_names(graph);
    check_cuda(cudaGraphDestroy(graph));
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() { cudaGraphExecDestroy(executable_); }

  void replay() const { check_cuda(cudaGraphLaunch(executable_, stream_)); }

  std::vector<std::string> kernel_names;  ///< Mangled.

 private:
  static std::vector<std::string> get_kernel_names(cudaGraph_t graph) {
    std::size_t node_count = 0;
    check_cuda(cudaGraphGetNodes(graph, nullptr, &node_count));
    std::vector<cudaGraphNode_t> nodes(node_count);
    if (node_count > 0) check_cuda(cudaGraphGetNodes(graph, nodes.data(), &node_count));
    std::vector<std::string> names;
    for (cudaGraphNode_t node : nodes) {
      cudaGraphNodeType type{};
      check_cuda(cudaGraphNodeGetType(node, &type));
      if (type != cudaGraphNodeTypeKernel) continue;
      cudaKernelNodeParams params{};
      const char* name = nullptr;
      check_cuda(cudaGraphKernelNodeGetParams(node, &params));
      check_cuda(cudaFuncGetName(&name, params.func));
      names.emplace_back(name);
    }
    return names;
  }

  cudaStream_t stream_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace winnow::test
#endif
