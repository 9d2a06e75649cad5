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

/// The positions of one shape in several operands.
template <int Rank, int Operands>
struct Space {
  HOST_DEVICE Offsets<Operands> at(int64 position) const {
    Offsets<Operands> offsets{};
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      const int64 rest = axis + 1 < Rank ? axes[axis].size.quotient(position) : 0;
      const int64 coordinate = position - rest * axes[axis].size.value;
#pragma unroll
      for (int i = 0; i < Operands; ++i) offsets.of[i] += coordinate * axes[axis].strides[i];
      position = rest;
    }
    return offsets;
  }

  int64 count;
  struct {
    Divisor size;
    int64 strides[Operands];
  } axes[Rank];  // the fastest first
};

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

  /// Gives each thread its group's total, in a fixed order. All threads of the block must call it.
  template <class State, class Combine>
  __device__ State join(const Thread& thread, State own, const Combine& combine) const {
    if (lanes == 1) return own;
    __shared__ State states[block_size];
    const int lane = lane_of(thread);
    states[thread.index] = own;
    __syncthreads();
    for (int half = static_cast<int>(lanes) / 2; half > 0; half /= 2) {
      if (lane < half) states[thread.index] = own = combine(own, states[thread.index + half * spacing]);
      __syncthreads();
    }
    own = states[thread.index - lane * spacing];
    __syncthreads();
    return own;
  }

  int64 lanes;
  int64 spacing;
};

}  // namespace engine::cuda
