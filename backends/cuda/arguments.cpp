#include "cuda/arguments.hpp"

#include <bit>

namespace engine::cuda {

using namespace detail;

namespace {

/// The stride of an axis of size 1 means nothing, but cuBLAS checks it.
std::optional<BlasMatrix> as_blas(std::int64_t rows, std::int64_t columns, std::int64_t row_stride,
                                  std::int64_t column_stride, std::int64_t batch_stride) {
  if (batch_stride < 0 || std::max({rows, columns, row_stride, column_stride}) > INT32_MAX)
    return std::nullopt;
  if ((rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows))
    return BlasMatrix{rows, columns, columns == 1 ? rows : column_stride, batch_stride};
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns))
    return BlasMatrix{columns, rows, rows == 1 ? columns : row_stride, batch_stride, true};
  return std::nullopt;
}

bool has_symmetric_result(const WindowAxis& axis) {
  const std::int64_t travel = axis.input + 2 * axis.pad_before - ((axis.kernel - 1) * axis.dilation + 1);
  return travel >= 0 && travel / axis.stride + 1 == axis.output;
}

}  // namespace

std::optional<Gemm> gemm_for(const MatmulLayout& layout) {
  // Rows are one more batch axis with a shared right factor, so they merge with any that is like them.
  const auto with_rows = [](Ints batch, std::int64_t of_rows) {
    batch.push_back(of_rows);
    return batch;
  };
  const Ints all_sizes = with_rows(layout.batch_sizes, layout.rows);
  Ints result_strides = contiguous_strides(all_sizes);
  for (std::int64_t& stride : result_strides) stride *= layout.columns;
  Walk walk(all_sizes, {with_rows(layout.b.batch_strides, 0),
                        with_rows(layout.a.batch_strides, layout.a.row_stride), result_strides});

  struct Axis {
    std::int64_t size = 1;
    std::array<std::int64_t, 3> strides{};
  };
  const auto take_last = [&] {
    Axis axis{walk.sizes.back(), {}};
    walk.sizes.pop_back();
    for (std::size_t i = 0; i < 3; ++i) {
      axis.strides[i] = axis.size == 1 ? 0 : walk.strides[i].back();
      walk.strides[i].pop_back();
    }
    return axis;
  };
  const Axis rows = walk.column_stride(0) == 0 || walk.columns() == 1 ? take_last() : Axis();
  const Axis batch = take_last();
  const auto first =
      as_blas(layout.columns, layout.depth, layout.b.column_stride, layout.b.row_stride, batch.strides[0]);
  const auto second =
      as_blas(layout.depth, rows.size, layout.a.column_stride, rows.strides[1], batch.strides[1]);
  if (!first || !second) return std::nullopt;
  return Gemm{*first,     *second,    {layout.columns, rows.size, layout.columns, batch.strides[2]},
              batch.size, walk.sizes, {walk.strides[0], walk.strides[1], walk.strides[2]}};
}

std::uint32_t alignment_of(const void* address) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 256U);
}

const void* factor(bool is_one, DType dtype) {
  static constexpr std::array<float, 2> floats{0, 1};
  static constexpr std::array<double, 2> doubles{0, 1};
  return dtype == DType::float64 ? static_cast<const void*>(&doubles[is_one]) : &floats[is_one];
}

std::optional<DnnTensor> dnn_tensor(const Ints& sizes, bool is_channels_last) {
  if (product(sizes) > INT32_MAX) return std::nullopt;
  Ints all = sizes;
  while (all.size() < 4) all.insert(2, 1);
  const Ints strides =
      strides_in_order(all, order_with_last(all.size(), is_channels_last ? Ints{1} : Ints()));
  return DnnTensor{{all.begin(), all.end()}, {strides.begin(), strides.end()}};
}

bool DnnWindow::needs_padded_copy() const {
  return before != Ints(before.size(), 0) || after != Ints(after.size(), 0);
}

DnnWindow dnn_window(const Window& window) {
  DnnWindow dnn;
  if (window.axes.size() == 1) dnn = {{1}, {0}, {1}, {1}, {}, {}};
  for (const WindowAxis& axis : window.axes) {
    const bool is_symmetric = has_symmetric_result(axis);
    const std::int64_t both = is_symmetric ? axis.pad_before : std::min(axis.pad_before, axis.pad_after);
    dnn.kernel.push_back(static_cast<int>(axis.kernel));
    dnn.pads.push_back(static_cast<int>(both));
    dnn.strides.push_back(static_cast<int>(axis.stride));
    dnn.dilations.push_back(static_cast<int>(axis.dilation));
    dnn.before.push_back(axis.pad_before - both);
    dnn.after.push_back(is_symmetric ? 0 : axis.pad_after - both);
  }
  return dnn;
}

bool is_dnn_pooling(const Window& window) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.dilation == 1 && has_symmetric_result(axis) && axis.pad_before < axis.kernel &&
           axis.source(axis.output - 1, axis.kernel) <= axis.input + axis.pad_after;
  });
}

}  // namespace engine::cuda
