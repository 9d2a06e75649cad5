// Devices, streams and graphs.
#include <cstring>
#include <deque>
#include <iostream>
#include <memory>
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
  std::deque<emulator::Work> queued;
  std::unique_ptr<CUgraph_st> capture;
  std::int64_t device_waits_at_capture = 0;
  bool waits_for_peer = false;
  bool stalls = false;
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
  for (; !stream->queued.empty(); stream->queued.pop_front()) stream->queued.front()();
  open_memory(false);
}

bool is_capturing(cudaStream_t stream) { return stream->capture != nullptr; }

void wait_for_device() { ++counts.device_waits; }

void set_waits_for_peer(cudaStream_t stream, bool waits, bool stalls) {
  stream->waits_for_peer = waits;
  stream->stalls = stalls;
}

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
  *stream = new CUstream_st();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  drain(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto held = lock();
  require(!is_capturing(stream), "nobody waits for a stream while it is captured");
  require(!stream->waits_for_peer, "nobody waits for another rank without a deadline");
  ++counts.waits;
  drain(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto held = lock();
  require(!is_capturing(stream), "nobody queries a stream while it is captured");
  if (stream->stalls) return cudaErrorNotReady;
  const bool is_idle = stream->queued.empty();
  drain(stream);
  if (is_idle) stream->waits_for_peer = false;
  return is_idle ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const auto held = lock();
  require(!is_capturing(stream), "captures do not nest");
  ++counts.captures;
  stream->device_waits_at_capture = counts.device_waits;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = lock();
  std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
  const bool is_valid = machine.has_captures && stream->device_waits_at_capture == counts.device_waits;
  *graph = is_valid ? captured.release() : nullptr;
  return is_valid ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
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
