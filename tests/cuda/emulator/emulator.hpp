// A stand-in for NVIDIA's libraries, which a test links in their place. It is as unkind as their manuals
// allow: the host cannot touch blocks of device memory below 64 KB, fresh and freed ones are full of NaN, and
// no queued work runs until something waits for it. It aborts on a call that the manuals forbid.
#pragma once

#include <cstdint>

namespace emulator {

struct Machine {
  int driver_version = 99000;
  int gpus = 8;
  std::int64_t memory_bytes = std::int64_t{8} << 30;
  bool has_epilogues = true;            // otherwise cuBLASLt finds no algorithm for a product with a bias
  bool has_direct_convolutions = true;  // otherwise cuDNN offers only Winograd's and Fourier's
  bool has_captures = true;             // otherwise another thread seems to spoil each one
  enum class Network : std::uint8_t { sound, stalls_at_start, stalls, breaks } network = Network::sound;
};

struct Counts {
  std::int64_t launches = 0;  // kernels and library calls that the host queued one by one
  std::int64_t graph_launches = 0;
  std::int64_t waits = 0;
  std::int64_t device_waits = 0;  // for all of a GPU's streams, which spoils their captures
  std::int64_t captures = 0;
  std::int64_t compilations = 0;
  std::int64_t shuffles = 0;
  std::int64_t barriers = 0;
  std::int64_t allocations = 0;
  std::int64_t bytes_uploaded = 0;
  std::int64_t bytes_downloaded = 0;
};

inline Machine machine;
inline Counts counts;

std::int64_t bytes_in_use();

}  // namespace emulator
