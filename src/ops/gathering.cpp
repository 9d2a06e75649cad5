// Each kernel turns a block of indices into offsets, and then moves those slices in a loop that is made for
// their size.
#include "ops/gathering.hpp"

#include <cstring>

#include "core/integers.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "ops/scalar_math.hpp"

namespace engine::detail {
namespace {

using Offsets = std::span<std::int64_t>;
constexpr std::int64_t block_slices = 1024;

/// `Bytes` is 0 for slices of any size.
template <bool Writes, std::int64_t Bytes>
void copy_slices(std::byte* table, std::span<const std::int64_t> offsets, std::int64_t unit, std::byte* list,
                 std::int64_t bytes) {
  const std::int64_t size = Bytes == 0 ? bytes : Bytes;
#pragma GCC unroll 4
  for (const std::int64_t offset : offsets) {
    Writes ? std::memcpy(table + offset * unit, list, size) : std::memcpy(list, table + offset * unit, size);
    list += size;
  }
}

template <bool Writes>
SliceMover slice_copier(std::int64_t bytes) {
  switch (bytes) {
    case 1: return copy_slices<Writes, 1>;
    case 2: return copy_slices<Writes, 2>;
    case 4: return copy_slices<Writes, 4>;
    case 8: return copy_slices<Writes, 8>;
    case 16: return copy_slices<Writes, 16>;
    default: return copy_slices<Writes, 0>;
  }
}

template <class T>
void add_slices(std::byte* table, std::span<const std::int64_t> offsets, std::int64_t unit, std::byte* list,
                std::int64_t bytes) {
  const std::int64_t width = bytes / std::int64_t{sizeof(T)};
  const auto add = [](T& sum, T term) {
    sum = static_cast<T>(wrapping<Computed<T>>(sum) + wrapping<Computed<T>>(term));
  };
  const T* terms = reinterpret_cast<const T*>(list);
  const auto sums_at = [&](std::int64_t offset) { return reinterpret_cast<T*>(table + offset * unit); };
  if (width == 1) {
#pragma GCC unroll 4
    for (const std::int64_t offset : offsets) add(*sums_at(offset), *terms++);
    return;
  }
  for (const std::int64_t offset : offsets) {
    T* sums = sums_at(offset);
#pragma GCC unroll 2
    for (std::int64_t i = 0; i < width; ++i) add(sums[i], terms[i]);
    terms += width;
  }
}

bool scatters(const KernelRequest& request) { return request.steps[0].attributes.has(attr::shape); }

/// The tensor that the indices point into.
Operand& indexed(KernelRequest& request) {
  return scatters(request) ? request.outputs[0] : request.inputs[0];
}

std::size_t gathered_axis(KernelRequest& request) {
  return Shape(indexed(request).sizes).axis(request.attribute(attr::axis));
}

/// Reads indices and moves slices of a gather operator or, the other way, of its scatter.
class Gatherer {
 public:
  Gatherer(const KernelRequest& request, std::int64_t slice_elements)
      : scatters_(scatters(request)),
        is_wide_(request.inputs[1].dtype == DType::int64),
        element_size_(size_of(request.inputs[0].dtype)),
        slice_bytes_(slice_elements * element_size_),
        move_(scatters_ ? slice_adder(request.inputs[0].dtype) : slice_copier<false>(slice_bytes_)),
        move_run_(scatters_ ? move_ : slice_copier<false>(0)),
        threads_(scatters_ ? 1 : threads_for(request.outputs[0].count(), request.threads)) {}

  int threads() const { return threads_; }

  /// Sets each offset to `start(offset)` plus what its index means on this axis of the table. The indices are
  /// numbers `first`, `first + step` and so on.
  template <class Start>
  void locate(const KernelArgs& args, std::int64_t first, std::int64_t step, std::int64_t size,
              std::int64_t stride, Offsets offsets, Start start) const {
    auto add = [=](const auto* index) mutable {
#pragma GCC unroll 2
      for (std::int64_t& offset : offsets)
        offset = start(offset) + checked_index(*std::exchange(index, index + step), size) * stride;
    };
    is_wide_ ? add(args.input<std::int64_t>(1) + first) : add(args.input<std::int32_t>(1) + first);
  }

  /// The slices from number `first` on, which lie at `base` plus the offsets.
  void move(const KernelArgs& args, std::int64_t base, Offsets offsets, std::int64_t first) const {
    move_(table(args) + base * element_size_, offsets, element_size_, list(args) + first * slice_bytes_,
          slice_bytes_);
  }

  /// The same for `count` slices that follow each other.
  void move_run(const KernelArgs& args, std::int64_t offset, std::int64_t count, std::int64_t first) const {
    move_run_(table(args), {&offset, 1}, element_size_, list(args) + first * slice_bytes_,
              count * slice_bytes_);
  }

  /// `find(first, offsets)` writes the offsets of the slices from number `first` on.
  template <class Find>
  void move_all(const KernelArgs& args, std::int64_t count, const Find& find) const {
    parallel_ranges(threads_, count, [&](std::int64_t begin, std::int64_t end) {
      std::array<std::int64_t, block_slices> block;
      for (std::int64_t first = begin; first < end; first += block_slices) {
        const Offsets offsets(block.data(), std::min(block_slices, end - first));
        find(first, offsets);
        move(args, 0, offsets, first);
      }
    });
  }

 private:
  std::byte* table(const KernelArgs& args) const {
    return static_cast<std::byte*>(scatters_ ? args.outputs[0] : args.inputs[0]);
  }
  std::byte* list(const KernelArgs& args) const {
    return static_cast<std::byte*>(scatters_ ? args.inputs[0] : args.outputs[0]);
  }

  bool scatters_;
  bool is_wide_;
  std::int64_t element_size_;
  std::int64_t slice_bytes_;
  SliceMover move_;
  SliceMover move_run_;
  int threads_;
};

/// Starts each offset `step` after the one before.
auto counting(std::int64_t first, std::int64_t step) {
  return [=](const std::int64_t& /*offset*/) mutable { return std::exchange(first, first + step); };
}

/// Calls `visit(first, part, start)` for the parts of the offsets that lie in one row of these sizes.
template <class Visit>
void for_each_row(const Ints& sizes, const Ints& strides, std::int64_t first, Offsets offsets,
                  const Visit& visit) {
  while (!offsets.empty()) {
    const Offsets row =
        offsets.first(std::min<std::int64_t>(sizes.back() - first % sizes.back(), std::ssize(offsets)));
    visit(first, row, counting(offset_at(first, sizes, strides, sizes.size()), strides.back()));
    first += std::ssize(row);
    offsets = offsets.subspan(row.size());
  }
}

/// The parts in which each offset is `step` after the one before, as most of a padded row's are.
class Runs {
 public:
  Runs(Offsets offsets, std::int64_t step) {
    for (std::size_t start = 0, end = 1; end <= offsets.size(); ++end) {
      if (end < offsets.size() && offsets[end] == offsets[end - 1] + step) continue;
      if (end - start >= shortest) runs_[count_++] = offsets.subspan(start, end - start);
      start = end;
    }
  }

  const Offsets* begin() const { return runs_.data(); }
  const Offsets* end() const { return runs_.data() + count_; }

 private:
  static constexpr std::size_t shortest = 16;

  std::array<Offsets, block_slices / shortest> runs_;
  std::size_t count_ = 0;
};

/// For each of a few elements of short rows, a strided copy of its column.
void gather_columns(const KernelArgs& args, const Lines& lines, Offsets offsets, std::int64_t bytes,
                    std::int64_t begin, std::int64_t end) {
  const std::int64_t count = std::ssize(offsets);
  for (constexpr std::int64_t rows = 128; begin < end; begin += rows) {
    for (std::int64_t i = 0; i < count; ++i) {
      copy_tile({args.input<std::byte>(0) + (begin * lines.length * lines.inner + offsets[i]) * bytes,
                 lines.length * lines.inner, 1,
                 args.output<std::byte>() + (begin * count + i) * lines.inner * bytes, count * lines.inner, 1,
                 std::min(rows, end - begin), lines.inner, bytes},
                nullptr);
    }
  }
}

/// Single elements are too little work for a pass of offsets. The output's elements from `first` on are read
/// `step` apart, and then their index times `stride` further.
template <class Index, class Element>
void pick_elements(const KernelArgs& args, std::int64_t first, std::int64_t count, std::int64_t offset,
                   std::int64_t step, std::int64_t size, std::int64_t stride) {
  const Index* indices = args.input<Index>(1) + first;
  const Element* table = args.input<Element>(0);
  Element* picked = args.output<Element>() + first;
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t index = indices[i];
    const bool is_plain = static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size);
    picked[i] = table[offset + i * step +
                      (__builtin_expect(is_plain, 1) ? index : checked_index(index, size)) * stride];
  }
}

/// A few slices of a view are read where they are. In a loop, a copy of it all would be made in each step.
Kernel strided_gather_kernel(const KernelRequest& request, std::size_t axis) {
  const Operand& input = request.inputs[0];
  const std::int64_t count = request.inputs[1].count();
  Ints sizes = input.sizes;
  sizes[axis] = count;
  const Ints output_strides = contiguous_strides(sizes);
  sizes[axis] = 1;
  const std::int64_t bytes = size_of(input.dtype);
  return {[count, gatherer = Gatherer(request, 1),
           copy = StridedCopy(sizes, input.strides, output_strides, bytes), size = input.sizes[axis],
           from = input.strides[axis] * bytes, to = output_strides[axis] * bytes](const KernelArgs& args) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::int64_t offset = 0;
      gatherer.locate(args, i, 1, size, from, {&offset, 1}, counting(0, 0));
      copy(args.input<std::byte>(0) + offset, args.output<std::byte>() + i * to);
    }
  }};
}

}  // namespace

SliceMover slice_writer(std::int64_t bytes) { return slice_copier<true>(bytes); }

SliceMover slice_adder(DType dtype) {
  return dispatch(dtype, []<class T>() -> SliceMover { return add_slices<T>; });
}

Kernel gather_kernel(KernelRequest& request) {
  request.inputs[1].require_contiguous();
  const Operand& table = indexed(request);
  const std::size_t axis = gathered_axis(request);
  const std::int64_t count = request.inputs[1].count();
  if (!is_dense(table.sizes, table.strides) && count * 8 <= table.sizes[axis])
    return strided_gather_kernel(request, axis);
  const Lines lines =
      scatters(request)
          ? Lines{1, product({table.sizes.begin(), axis}), table.sizes[axis], table.strides[axis]}
          : require_gathered_lines(request, std::ssize(request.inputs[1].sizes));
  return {[=, gatherer = Gatherer(request, lines.inner), has_few_columns = count <= 8 && !scatters(request),
           bytes = size_of(table.dtype)](const KernelArgs& args) {
    const auto find = [&](std::int64_t first, Offsets offsets) {
      gatherer.locate(args, first, 1, lines.length, lines.inner, offsets, counting(0, 0));
    };
    if (lines.outer == 1) return gatherer.move_all(args, count, find);
    parallel_ranges(gatherer.threads(), lines.outer, [&](std::int64_t begin, std::int64_t end) {
      std::array<std::int64_t, block_slices> block;
      for (std::int64_t first = 0; first < count; first += block_slices) {
        const Offsets offsets(block.data(), std::min(block_slices, count - first));
        find(first, offsets);
        if (has_few_columns) return gather_columns(args, lines, offsets, bytes, begin, end);
        const Runs runs(offsets, lines.inner);
        for (std::int64_t outer = begin; outer < end; ++outer) {
          const std::int64_t base = outer * lines.length * lines.inner;
          const std::int64_t slice = outer * count + first;
          std::int64_t done = 0;
          for (const Offsets& run : runs) {
            const std::int64_t start = run.data() - offsets.data();
            if (start > done) gatherer.move(args, base, offsets.subspan(done, start - done), slice + done);
            gatherer.move_run(args, base + run[0], std::ssize(run), slice + start);
            done = start + std::ssize(run);
          }
          if (done < std::ssize(offsets)) gatherer.move(args, base, offsets.subspan(done), slice + done);
        }
      }
    });
  }};
}

Kernel gather_elements_kernel(KernelRequest& request) {
  request.inputs[1].require_contiguous();
  const Operand& table = indexed(request);
  const std::size_t axis = gathered_axis(request);
  Ints other_strides = table.strides;
  other_strides[axis] = 0;
  if (const Ints& sizes = request.inputs[1].sizes; !scatters(request)) {
    const auto pick = dispatch(table.dtype, [is_wide = request.inputs[1].dtype == DType::int64]<class T>() {
      return is_wide ? pick_elements<std::int64_t, BitsOf<T>> : pick_elements<std::int32_t, BitsOf<T>>;
    });
    return {[=, size = table.sizes[axis], stride = table.strides[axis],
             threads = threads_for(product(sizes), request.threads)](const KernelArgs& args) {
      parallel_ranges(threads, product(sizes), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t count = 0; begin < end; begin += count) {
          count = std::min(sizes.back() - begin % sizes.back(), end - begin);
          pick(args, begin, count, offset_at(begin, sizes, other_strides, sizes.size()), other_strides.back(),
               size, stride);
        }
      });
    }};
  }
  return {[=, gatherer = Gatherer(request, 1), sizes = request.inputs[1].sizes, size = table.sizes[axis],
           stride = table.strides[axis]](const KernelArgs& args) {
    gatherer.move_all(args, product(sizes), [&](std::int64_t first, Offsets offsets) {
      for_each_row(sizes, other_strides, first, offsets, [&](std::int64_t at, Offsets row, auto start) {
        gatherer.locate(args, at, 1, size, stride, row, start);
      });
    });
  }};
}

Kernel gather_nd_kernel(KernelRequest& request) {
  for (Operand& input : request.inputs) input.require_contiguous();
  const Operand& table = indexed(request);
  const auto batch_axes = static_cast<std::size_t>(request.attribute(attr::batch_axes));
  const std::int64_t coordinates = request.inputs[1].sizes.back();
  const std::int64_t count = request.inputs[1].count() / coordinates;
  const std::int64_t batches = product({table.sizes.begin(), batch_axes});
  const Ints grid{batches, count / batches};
  const Ints grid_strides{table.count() / batches, 0};
  return {[=,
           gatherer = Gatherer(request,
                               product({table.sizes.begin() + batch_axes + coordinates, table.sizes.end()})),
           sizes = table.sizes, strides = table.strides](const KernelArgs& args) {
    gatherer.move_all(args, count, [&](std::int64_t first, Offsets offsets) {
      for_each_row(grid, grid_strides, first, offsets, [&](std::int64_t at, Offsets row, auto start) {
        gatherer.locate(args, at * coordinates, coordinates, sizes[batch_axes], strides[batch_axes], row,
                        start);
      });
      for (std::int64_t c = 1; c < coordinates; ++c)
        gatherer.locate(args, first * coordinates + c, coordinates, sizes[batch_axes + c],
                        strides[batch_axes + c], offsets, std::identity());
    });
  }};
}

}  // namespace engine::detail
