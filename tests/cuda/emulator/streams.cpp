// Devices, streams, events and graphs.
#include <cstring>
#include <deque>
#include <iostream>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/emulator/device.hpp"

struct CUgraph_st {
  std::vector<emulator::Work> nodes;
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
  void run_until(std::int64_t count) {
    for (; done < count; ++done) {
      const emulator::Work work = std::move(queued.front());
      queued.pop_front();
      work();
    }
  }
  std::int64_t end() const { return done + std::ssize(queued); }

  std::deque<emulator::Work> queued;
  std::int64_t done = 0;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::int64_t position = 0;
};

namespace emulator {

std::unique_lock<std::recursive_mutex> lock() {
  static auto* const mutex = new std::recursive_mutex();
  return std::unique_lock(*mutex);
}

void require(bool holds, const char* rule, std::source_location where) {
  if (holds) return;
  std::cerr << where.function_name() << ": broken rule: " << rule << '\n';
  std::abort();
}

void enqueue(cudaStream_t stream, Work work) {
  const auto held = lock();
  require(stream != nullptr, "nothing uses the default stream");
  if (stream->capture) return stream->capture->nodes.push_back(std::move(work));
  stream->queued.push_back(std::move(work));
}

void launch(cudaStream_t stream, Work work) {
  const auto held = lock();
  ++counts.launches;
  enqueue(stream, std::move(work));
}

void drain(cudaStream_t stream) {
  const auto held = lock();
  if (stream->queued.empty()) return;
  open_memory(true);
  stream->run_until(stream->end());
  open_memory(false);
}

bool is_capturing(cudaStream_t stream) { return stream->capture != nullptr; }

}  // namespace emulator

using namespace emulator;

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an emulated error"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine.driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = machine.gpus;
  return machine.gpus == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  properties->major = 9;
  std::memcpy(&properties->uuid, &device, sizeof device);
  return cudaSetDevice(device);
}

cudaError_t cudaSetDevice(int device) { return device < machine.gpus ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const auto held = lock();
  static auto* const all = new std::deque<CUstream_st>();  // an event may outlive its stream
  *stream = &all->emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  drain(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto held = lock();
  require(!is_capturing(stream), "nobody waits for a stream while it is captured");
  ++counts.waits;
  drain(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto held = lock();
  require(!is_capturing(stream), "the emulator captures no events");
  *event = {stream, stream->end()};
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  enqueue(stream, [point = *event] { point.stream->run_until(point.position); });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  require(!is_capturing(stream), "captures do not nest");
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture.release();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  *ready = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  const auto held = lock();
  require(!is_capturing(stream), "no graph is launched during a capture");
  ++counts.graph_launches;
  enqueue(stream, [graph = ready->graph] {
    for (const Work& node : graph->nodes) node();
  });
  return cudaSuccess;
}
