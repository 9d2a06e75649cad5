// NCCL through files in the job's shared folder. A rank publishes its part at once, so that no peer waits for
// a stream that nobody drains, and reads the others' as late as it may.
#include <fmt/format.h>
#include <nccl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "cuda/emulator/device.hpp"

using namespace emulator;

struct ncclComm {
  /// The next message between two ranks.
  std::string path(int from, int to, std::vector<int>& numbers) const {
    return fmt::format("{}-{}-{}-{}", prefix, from, to, numbers[from == rank ? to : from]++);
  }

  /// Notes a call, which ends in the background.
  void begin(cudaStream_t stream) {
    require(!is_aborted && !is_in_progress, "a communicator takes a call once the last has been seen to end");
    used = stream;
    set_waits_for_peer(stream, true, machine.network == Machine::Network::stalls);
  }
  ncclResult_t end() {
    is_in_progress = true;
    return ncclInProgress;
  }

  void send(const void* data, std::size_t bytes, int peer, cudaStream_t stream) {
    begin(stream);
    require(is_on_device(data, bytes), "NCCL sends device memory");
    enqueue(stream, [=, name = path(rank, peer, sent)] {
      std::ofstream(name + ".new").write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
      std::filesystem::rename(name + ".new", name);
    });
  }

  /// Has `take` called with the peer's next message.
  void receive(std::size_t bytes, int peer, cudaStream_t stream,
               const std::function<void(const char*)>& take) {
    begin(stream);
    enqueue(stream, [=, name = path(peer, rank, received)] {
      for (int tries = 0; !std::filesystem::exists(name); ++tries) {
        require(tries < 500'000, "each rank makes the call");
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
      require(std::filesystem::file_size(name) == bytes, "the ranks' counts agree");
      std::vector<char> message(bytes);
      std::ifstream(name).read(message.data(), static_cast<std::streamsize>(bytes));
      std::filesystem::remove(name);
      take(message.data());
    });
  }

  /// Sends each peer its bytes, which lie `stride` apart.
  void publish(const void* data, std::size_t bytes, std::size_t stride, cudaStream_t stream) {
    for (int peer = 0; peer < size; ++peer)
      send(static_cast<const char*>(data) + peer * stride, bytes, peer, stream);
    drain(stream);
  }

  void collect(void* data, std::size_t bytes, int peer, cudaStream_t stream) {
    require(is_on_device(data, bytes), "NCCL receives into device memory");
    receive(bytes, peer, stream, [=](const char* message) { std::memcpy(data, message, bytes); });
  }

  std::string prefix;
  int size;
  int rank;
  std::vector<int> sent = std::vector<int>(size);
  std::vector<int> received = std::vector<int>(size);
  cudaStream_t used = nullptr;
  bool is_in_progress = false;
  bool is_aborted = false;
};

namespace {

std::vector<Work> grouped_receives;
ncclComm_t grouped_ranks = nullptr;

template <class Visit>
std::size_t with_type(ncclDataType_t type, const Visit& visit) {
  switch (type) {
    case ncclFloat32: return visit(float{});
    case ncclFloat64: return visit(double{});
    case ncclUint32: return visit(std::uint32_t{});
    case ncclUint64: return visit(std::uint64_t{});
    default: require(type == ncclUint8, "the emulator has this type"); return visit(std::uint8_t{});
  }
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  return with_type(type, [&](auto element) { return count * sizeof element; });
}

ncclResult_t sum(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                 ncclComm_t ranks, cudaStream_t stream, bool scatters) {
  require(op == ncclSum, "the emulator has this reduction");
  const std::size_t bytes = bytes_of(count, type);
  ranks->publish(input, bytes, scatters ? bytes : 0, stream);
  ranks->collect(output, bytes, 0, stream);
  for (int peer = 1; peer < ranks->size; ++peer) {
    ranks->receive(bytes, peer, stream, [=](const char* message) {
      with_type(type, [&]<class T>(T) {
        for (std::size_t i = 0; i < count; ++i)
          static_cast<T*>(output)[i] += reinterpret_cast<const T*>(message)[i];
        return count;
      });
    });
  }
  return ranks->end();
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t) { return "an emulated error"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int count = 0;
  *id = {};
  fmt::format_to(id->internal, "nccl-{}-{}", getpid(), ++count);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* ranks, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0, "no call can wait for another rank without a deadline");
  static auto* const all = new std::deque<ncclComm>();
  const char* folder = std::getenv("ENGINE_TEST_FOLDER");
  if (folder == nullptr) return ncclSystemError;
  *ranks = &all->emplace_back(ncclComm{std::filesystem::path(folder) / id.internal, size, rank});
  return (*ranks)->end();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t ranks, ncclResult_t* state) {
  require(!ranks->is_aborted, "an aborted communicator is not used");
  const bool goes_on =
      std::exchange(ranks->is_in_progress, false) || machine.network == Machine::Network::stalls_at_start;
  *state = goes_on                                       ? ncclInProgress
           : machine.network == Machine::Network::breaks ? ncclRemoteError
                                                         : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t ranks) {
  ranks->is_aborted = true;
  if (ranks->used != nullptr) set_waits_for_peer(ranks->used, false);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t ranks, cudaStream_t stream) {
  return sum(input, output, count, type, op, ranks, stream, false);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t ranks, cudaStream_t stream) {
  return sum(input, output, count, type, op, ranks, stream, true);
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclComm_t ranks, cudaStream_t stream) {
  const std::size_t bytes = bytes_of(count, type);
  ranks->publish(input, bytes, 0, stream);
  for (int peer = 0; peer < ranks->size; ++peer)
    ranks->collect(static_cast<char*>(output) + peer * bytes, bytes, peer, stream);
  return ranks->end();
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t ranks, cudaStream_t stream) {
  if (ranks->rank == root) ranks->publish(input, bytes_of(count, type), 0, stream);
  ranks->collect(output, bytes_of(count, type), root, stream);
  return ranks->end();
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer, ncclComm_t ranks,
                      cudaStream_t stream) {
  ranks->send(input, bytes_of(count, type), peer, stream);
  drain(stream);
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer, ncclComm_t ranks,
                      cudaStream_t stream) {
  grouped_ranks = ranks;
  grouped_receives.emplace_back([=] { ranks->collect(output, bytes_of(count, type), peer, stream); });
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  for (const Work& receive : std::exchange(grouped_receives, {})) receive();
  return grouped_ranks->end();
}
