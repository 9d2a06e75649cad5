// Gathers and scatters. Their spaces give offsets in the table, in the indices and in the part that moves.
#pragma once

#include "threads.cuh"

namespace engine::cuda {

template <class Index, int Coordinates>
struct Lookup {
  struct Found {
    int64 offset;
    int64 number;  // in row-major order; -1 if an index is out of range
  };

  __device__ Found find(const Thread& thread, int64 at) const {
    Found found{0, 0};
#pragma unroll
    for (int i = 0; i < Coordinates; ++i) {
      const int64 size = axes[i].size;
      const int64 given = indices[at + i];
      if (given < -size || given >= size) {
        thread.fail({Failure::index, given, -size, size});
        return {0, -1};
      }
      const int64 index = given < 0 ? given + size : given;
      found = {found.offset + index * axes[i].stride, found.number * size + index};
    }
    return found;
  }

  const Index* indices;
  struct {
    int64 size, stride;
  } axes[Coordinates];
};

template <class T, class Finder, int Rank>
struct Gather {
  __device__ void run(const Thread& thread) const {
    if (thread.number() >= space.count) return;
    const Offsets<3> at = space.at(thread.number());
    part[at[2]] = table[at[0] + lookup.find(thread, at[1]).offset];
  }

  Space<Rank, 3> space;
  Finder lookup;
  const T* table;
  T* part;
};

enum class Combine { replace, add, mul, maximum, minimum };

/// No two threads write one element, so the bits are the same in each run: a thread has one of the positions
/// that cannot collide, goes through all indices in order, and takes those whose rows it owns.
template <class T, Combine How, class Finder, int FreeRank, int SerialRank>
struct Scatter {
  __device__ void run(const Thread& thread) const {
    const int64 owner = thread.number() / free.count;
    if (owner >= owners) return;
    const Offsets<3> start = free.at(thread.number() % free.count);
    for (int64 i = 0; i < serial.count; ++i) {
      const Offsets<3> at = serial.at(i);
      const auto found = lookup.find(thread, start[1] + at[1]);
      if (found.number < 0) return;
      if ((found.number & (owners - 1)) != owner) continue;
      T& target = table[start[0] + found.offset];
      target = combined(widen(target), widen(part[start[2] + at[2]]));
    }
  }

  static HOST_DEVICE T combined(Computed<T> a, Computed<T> b) {
    switch (How) {
      case Combine::add: return convert<T>(wrapping(a) + wrapping(b));
      case Combine::mul: return convert<T>(wrapping(a) * wrapping(b));
      case Combine::maximum: return convert<T>(larger(a, b));
      case Combine::minimum: return convert<T>(smaller(a, b));
      default: return convert<T>(b);
    }
  }

  Space<FreeRank, 3> free;
  Space<SerialRank, 3> serial;
  Finder lookup;
  int64 owners;  // a power of two
  T* table;
  const T* part;
};

}  // namespace engine::cuda
