// Gathers and scatters. Their spaces give offsets in the table, in the indices and in the part that moves.
#pragma once

#include "sorting.cuh"

namespace engine::cuda {

template <class Index, int Coordinates>
struct Lookup {
  struct Found {
    int64 offset;  // 0 if an index is out of range
    bool is_valid;
  };

  __device__ Found find(const Thread& thread, int64 at) const {
    int64 offset = 0;
#pragma unroll
    for (int i = 0; i < Coordinates; ++i) {
      const int64 size = axes[i].size;
      const int64 given = indices[at + i];
      if (given < -size || given >= size) {
        thread.fail({Failure::index, given, -size, size});
        return {0, false};
      }
      offset += (given < 0 ? given + size : given) * axes[i].stride;
    }
    return {offset, true};
  }

  const Index* indices;
  struct {
    int64 size, stride;
  } axes[Coordinates];
};

template <class T, class Finder, class Positions>
struct Gather {
  __device__ void run(const Thread& thread) const {
    if (thread.number() >= space.count.in(thread)) return;
    const Offsets<3> at = space.at(thread.number());
    part[at[2]] = table[at[0] + lookup.find(thread, at[1]).offset];
  }

  Positions space;
  Finder lookup;
  const T* table;
  T* part;
};

// ---- Scatters. One thread makes all the changes to an element, in order, so the bits are the same in each
// run. Positions can meet in the table only along the `serial` axes.

enum class Combine { replace, add, mul, maximum, minimum };

template <Combine How, class T>
HOST_DEVICE T combined(T old, T update) {
  const Computed<T> a = widen(old);
  const Computed<T> b = widen(update);
  switch (How) {
    case Combine::add: return convert<T>(wrapping(a) + wrapping(b));
    case Combine::mul: return convert<T>(wrapping(a) * wrapping(b));
    case Combine::maximum: return convert<T>(larger(a, b));
    case Combine::minimum: return convert<T>(smaller(a, b));
    default: return update;
  }
}

/// For a few indices, which each thread goes through.
template <class T, Combine How, class Finder, class Free, class Serial>
struct Scatter {
  __device__ void run(const Thread& thread) const {
    if (thread.number() >= free.count.most) return;
    const Offsets<3> start = free.at(thread.number());
    const auto target = [&](int64 i) { return lookup.find(thread, start[1] + serial.at(i)[1]); };
    for (int64 i = 0; i < serial.count.most; ++i) {
      if (!target(i).is_valid) return;  // first, since the table may be a variable
    }
    for (int64 i = 0; i < serial.count.most; ++i) {
      T& element = table[start[0] + target(i).offset];
      element = combined<How>(element, part[start[2] + serial.at(i)[2]]);
    }
  }

  Free free;
  Serial serial;
  Finder lookup;
  T* table;
  const T* part;
};

/// For many indices, this lists their targets to be sorted. Each position of `lists` has indices of its own.
template <class Finder, class Lists, class Serial>
struct ListTargets {
  __device__ void run(const Thread& thread) const {
    const int64 list = length.quotient(thread.number());
    if (list >= lists.count.most) return;
    const int64 i = thread.number() - list * length.value;
    const int64 offset = lookup.find(thread, lists.at(list)[1] + serial.at(i)[1]).offset;
    entries[thread.number()] = {static_cast<uint64>(offset), i};
  }

  Lists lists;
  Serial serial;
  Divisor length;
  Finder lookup;
  Ranked* entries;
};

/// The first entry for a target takes all the others. The positions of `slice` share their indices.
template <class T, Combine How, class Lists, class Serial, class Slice>
struct SortedScatter {
  __device__ void run(const Thread& thread) const {
    const int64 first = width.quotient(thread.number());
    const int64 list = length.quotient(first);
    if (list >= lists.count.most) return;
    const uint64 key = entries[first].key;
    if (first > list * length.value && entries[first - 1].key == key) return;
    const Offsets<3> start = lists.at(list);
    const Offsets<3> within = slice.at(thread.number() - first * width.value);
    T& target = table[start[0] + within[0] + key];
    T value = target;
    for (int64 i = first; i < (list + 1) * length.value && entries[i].key == key; ++i)
      value = combined<How>(value, part[start[2] + within[2] + serial.at(entries[i].position)[2]]);
    target = value;
  }

  Lists lists;
  Serial serial;
  Slice slice;
  Divisor length;
  Divisor width;
  const Ranked* entries;
  T* table;
  const T* part;
};

// ---- collect_rows. An entry's position is its part's number, and below that its row there.

inline constexpr int row_bits = 40;

/// Lists the targets of one part's rows. Those that it lacks in this run come last.
struct ListQueue {
  __device__ void run(const Thread& thread) const {
    const int64 row = thread.number();
    if (row >= rows.most) return;
    if (row == 0) parts[number] = part;
    entries[row] = {row < rows.in(thread) ? static_cast<uint64>(queue.find(thread, row).offset) : ~0UL,
                    number << row_bits | row};
  }

  Count rows;
  Lookup<int64, 1> queue;
  int64 number;
  const void* part;
  const void** parts;
  Ranked* entries;
};

template <class T>
struct CollectRows {
  __device__ void run(const Thread& thread) const {
    if (thread.number() >= count) return;
    const int64 row = width.quotient(thread.number());
    const int64 column = thread.number() - row * width.value;
    const auto key = static_cast<uint64>(row);
    T sum{};
    for (int64 i = entries_before({key, 0}, entries, length); i < length && entries[i].key == key; ++i) {
      const int64 position = entries[i].position;
      const T* part = parts[position >> row_bits];
      sum = combined<Combine::add>(sum, part[(position & ((1L << row_bits) - 1)) * width.value + column]);
    }
    whole[thread.number()] = sum;
  }

  int64 count;
  Divisor width;
  int64 length;
  const Ranked* entries;
  const T* const* parts;
  T* whole;
};

}  // namespace engine::cuda
