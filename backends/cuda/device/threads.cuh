// How a kernel call's work is spread over threads. Each field of a kernel call has 8 bytes, and the host
// writes them in order.
#pragma once

#include "elements.cuh"

namespace engine::cuda {

/// One thread's place in its kernel call.
struct Thread {
  HOST_DEVICE int64 number() const { return block * block_size + index; }

  __device__ void fail(const Failure& failure) const {
    if (atomicExch(&batch.status->has_failed, 1U) == 0) *batch.failure = failure;
  }

  const BatchHeader& batch;
  int64 block;
  int index;
};

template <class KernelCall>
struct Batch {
  BatchHeader header;
  KernelCall calls[calls_per_batch(sizeof(KernelCall))];
};

template <class KernelCall>
__device__ void run(const Batch<KernelCall>& batch) {
  const BatchHeader& header = batch.header;
  if ((header.status->shut_guards | header.status->has_failed) != 0) return;
  int call = 0;
  while (blockIdx.x >= header.ends[call]) ++call;
  batch.calls[call].run(
      {header, blockIdx.x - (call == 0 ? 0 : header.ends[call - 1]), static_cast<int>(threadIdx.x)});
}

/// Opens a guard or, without a condition, ends one.
struct Guard {
  const bool* condition;
};

__device__ inline void run(const Batch<Guard>& batch) {
  if (threadIdx.x != 0) return;
  unsigned& shut = batch.header.status->shut_guards;
  const bool* condition = batch.calls[0].condition;
  if (condition == nullptr) {
    shut -= shut > 0 ? 1 : 0;
  } else if (shut > 0 || !*condition) {
    ++shut;
  }
}

template <int Operands>
struct Offsets {
  HOST_DEVICE int64 operator[](int operand) const { return of[operand]; }

  int64 of[Operands];
};

/// A number that may be smaller in one run than the plan allows for: `factor` times a bounded size.
struct Count {
  __device__ int64 in(const Thread& thread) const {
    if (size == nullptr) return most;
    const int64 found = *size;
    if (found < 0) thread.fail({Failure::negative_size, found, 0, 0});
    return smaller(larger<int64>(found, 0) * factor, most);
  }

  int64 most;
  const int64* size;
  int64 factor;
};

/// The positions of one shape in several operands. `Position` is int32 where that holds all their offsets,
/// since a GPU takes several instructions for each operation on 64 bits.
template <int Rank, int Operands, class Position>
struct Space {
  using Index = Position;
  static constexpr int rank = Rank;

  HOST_DEVICE Offsets<Operands> at(int64 number) const {
    auto position = static_cast<Index>(number);
    Index sums[Operands] = {};
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      const Index rest = axis + 1 < Rank ? axes[axis].size.quotient(position) : 0;
      const Index coordinate = position - rest * static_cast<Index>(axes[axis].size.value);
#pragma unroll
      for (int i = 0; i < Operands; ++i) sums[i] += coordinate * static_cast<Index>(axes[axis].strides[i]);
      position = rest;
    }
    Offsets<Operands> offsets;
#pragma unroll
    for (int i = 0; i < Operands; ++i) offsets.of[i] = sums[i];
    return offsets;
  }

  Count count;
  struct {
    Divisor size;
    int64 strides[Operands];
  } axes[Rank];  // the fastest first
};

/// The value that another thread of the warp has. All threads of the warp must call it.
template <class T>
__device__ T from_lane(const T& own, int lane) {
  uint32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &own, sizeof own);
#pragma unroll
  for (uint32& word : words) word = __shfl_sync(~0U, word, lane);
  T other;
  memcpy(&other, words, sizeof other);
  return other;
}

/// A block's threads as groups of `lanes`, a power of two, that each work on one result. A group's threads
/// are `spacing` apart: 1, or the number of groups.
struct LaneGroups {
  HOST_DEVICE int per_block() const { return block_size / static_cast<int>(lanes); }
  HOST_DEVICE int group_of(const Thread& thread) const {
    return spacing == 1 ? thread.index / static_cast<int>(lanes) : thread.index % static_cast<int>(spacing);
  }
  HOST_DEVICE int lane_of(const Thread& thread) const {
    return thread.index / static_cast<int>(spacing) % static_cast<int>(lanes);
  }

  /// Gives each thread its group's total, in a fixed order. All threads of a warp must call it, and all of
  /// the block if a group spans several warps.
  template <class State, class Combine>
  __device__ State join(const Thread& thread, State own, const Combine& combine) const {
    if (lanes == 1) return own;
    const auto step = static_cast<int>(spacing);
    const int extent = static_cast<int>(lanes) * step;
    const int first = thread.index - lane_of(thread) * step;
    for (int distance = smaller(extent, warp_size) / 2; distance >= step; distance /= 2)
      own = combine(own, from_lane(own, (thread.index + distance) % warp_size));
    if (extent <= warp_size) return from_lane(own, first % warp_size);

    __shared__ State states[block_size];
    const int apart = larger(step, warp_size);
    states[thread.index] = own;
    __syncthreads();
    own = states[first];
    for (int next = apart; next < extent; next += apart) own = combine(own, states[first + next]);
    __syncthreads();
    return own;
  }

  int64 lanes;
  int64 spacing;
};

}  // namespace engine::cuda
