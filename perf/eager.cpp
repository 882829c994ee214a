#include "eager.hpp"

#include <memory>
#include <vector>

#include "support/cuda_graph.hpp"

#ifdef KOKKOS_ENABLE_CUDA
namespace winnow::perf {
namespace {

using test::check_cuda;

/// The kernels that some calls launch, with their grids and arguments, to be launched again without the library.
class BareLaunches {
 public:
  BareLaunches(cudaStream_t stream, bool dependent, const std::function<void()>& enqueue)
      : stream_(stream), dependent_(dependent) {
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    enqueue();
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamEndCapture(stream, &graph));
    graph_.reset(graph);
    std::size_t count = 0;
    check_cuda(cudaGraphGetNodes(graph, nullptr, &count));
    std::vector<cudaGraphNode_t> nodes(count);
    check_cuda(cudaGraphGetNodes(graph, nodes.data(), &count));
    for (const cudaGraphNode_t node : nodes) {
      Launch& launch = launches_.emplace_back();
      check_cuda(cudaGraphKernelNodeGetParams(node, &launch.kernel));
      check_cuda(cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributeClusterDimension, &launch.cluster));
    }
  }

  void operator()() const {
    for (const auto& [kernel, cluster] : launches_) {
      cudaLaunchAttribute attributes[2]{};
      attributes[1].id = cudaLaunchAttributeClusterDimension;
      attributes[1].val = cluster;
      attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[0].val.programmaticStreamSerializationAllowed = dependent_ ? 1 : 0;
      const cudaLaunchConfig_t config{kernel.gridDim, kernel.blockDim, kernel.sharedMemBytes,
                                      stream_,        attributes,      cluster.clusterDim.x > 1 ? 2U : 1U};
      check_cuda(cudaLaunchKernelExC(&config, kernel.func, kernel.kernelParams));
    }
  }

 private:
  struct Launch {
    cudaKernelNodeParams kernel{};
    cudaLaunchAttributeValue cluster{};
  };

  cudaStream_t stream_;
  bool dependent_;
  std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> graph_{nullptr, cudaGraphDestroy};  // Owns the arguments.
  std::vector<Launch> launches_;
};

}  // namespace

EagerTimes time_eager_calls(const Bench& bench, int calls, const std::function<void()>& enqueue,
                            const std::function<void()>& reset) {
  const Exec& exec = bench.ctx.exec();
  const BareLaunches bare(exec.cuda_stream(), bench.options.enable_pdl && exec.cuda_device_prop().major >= 9, enqueue);
  const auto host_us = [&](const auto& work) {
    reset();
    exec.fence();
    const Kokkos::Timer timer;
    work();
    return 1e6 * timer.seconds() / calls;
  };
  std::vector<double> whole;
  std::vector<double> added;
  for (int replay = 0; replay < bench.options.replays; ++replay) {
    const double launches = host_us(bare);
    added.push_back(host_us(enqueue) - launches);
    whole.push_back(host_us([&] {
      enqueue();
      exec.fence();
    }));
  }
  return {get_median(whole), get_median(added)};
}

}  // namespace winnow::perf
#endif
