// Products are computed tile by tile. Gathering a tile into scratch memory deals with strides, half floats
// and a convolution's windows alike, and tiles this small keep Eigen's own buffers off the heap.
#include "core/integers.hpp"
#include "eigen/kernels.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"
#include "ops/window.hpp"

namespace engine::eigen {
namespace {

using namespace detail;
using Index = std::int64_t;

constexpr Index tile = 96;

template <class Real>
using Tile = Eigen::Map<Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

struct Products {
  Index batches, rows, depth, columns;
};

/// Where a tile starts.
struct Corner {
  Index batch, row, column;
};

template <class Real>
void accumulate(Tile<Real>& c, const Tile<Real>& a, const Tile<Real>& b) {
  c.noalias() += a * b;
}

template <class T, class Real>
void gather_strided(const void* matrix, Index offset, Index row_stride, Index column_stride,
                    const Corner& corner, Tile<Real>& into) {
  const auto* first = static_cast<const Stored<T>*>(matrix) + offset + corner.row * row_stride +
                      corner.column * column_stride;
  for (Index row = 0; row < into.rows(); ++row) {
    for (Index column = 0; column < into.cols(); ++column)
      into(row, column) = static_cast<Real>(first[row * row_stride + column * column_stride]);
  }
}

/// `gather_a` and `gather_b` fill a tile of their operand. The output is contiguous.
template <class T, class GatherA, class GatherB>
Kernel product_kernel(const KernelRequest& request, const Products& size, GatherA gather_a,
                      GatherB gather_b) {
  using Real = Computed<T>;
  const Index down = ceil_div(size.rows, tile);
  const Index across = ceil_div(size.columns, tile);
  const int threads =
      threads_for(request.outputs[0].count() * std::min(size.depth, tile) / 4, request.threads);
  const auto run = [=](const KernelArgs& args) {
    parallel_for(threads, size.batches * down * across, [&](Index task, int worker) {
      const Corner corner{task / (down * across), task / across % down * tile, task % across * tile};
      Real* scratch = static_cast<Real*>(args.scratch) + worker * 3 * tile * tile;
      Tile<Real> c(scratch, std::min(tile, size.rows - corner.row),
                   std::min(tile, size.columns - corner.column));
      c.setZero();
      for (Index k = 0; k < size.depth; k += tile) {
        Tile<Real> a(scratch + tile * tile, c.rows(), std::min(tile, size.depth - k));
        Tile<Real> b(scratch + 2 * tile * tile, a.cols(), c.cols());
        gather_a(args, Corner{corner.batch, corner.row, k}, a);
        gather_b(args, Corner{corner.batch, k, corner.column}, b);
        accumulate(c, a, b);
      }
      Stored<T>* out =
          args.output<Stored<T>>() + (corner.batch * size.rows + corner.row) * size.columns + corner.column;
      for (Index row = 0; row < c.rows(); ++row) {
        std::transform(&c(row, 0), &c(row, 0) + c.cols(), out + row * size.columns,
                       [](Real sum) { return static_cast<Stored<T>>(sum); });
      }
    });
  };
  return {run, threads * 3 * tile * tile * Index{sizeof(Real)}};
}

template <class T>
Kernel matmul_kernel(const KernelRequest& request) {
  const MatmulLayout layout(request);
  const auto gather = [&](std::size_t input) {
    return [=](const KernelArgs& args, const Corner& corner, Tile<Computed<T>>& into) {
      const MatmulLayout::Matrix& matrix = input == 0 ? layout.a : layout.b;
      gather_strided<T>(args.inputs[input], layout.offset(matrix, corner.batch), matrix.row_stride,
                        matrix.column_stride, corner, into);
    };
  };
  return product_kernel<T>(request, {layout.batches(), layout.rows, layout.depth, layout.columns}, gather(0),
                           gather(1));
}

/// Per image and group: [filters, channels * taps] times [channels * taps, positions].
template <class T>
Kernel conv_kernel(const KernelRequest& request) {
  using Real = Computed<T>;
  const Window window(request);
  const auto groups = request.attribute(attr::groups);
  const Index channels = request.inputs[1].sizes[1];
  const Products size{request.inputs[0].sizes[0] * groups, request.inputs[1].sizes[0] / groups,
                      channels * window.taps, window.positions};

  const auto gather_weights = [=](const KernelArgs& args, const Corner& corner, Tile<Real>& into) {
    gather_strided<T>(args.inputs[1], corner.batch % groups * size.rows * size.depth, size.depth, 1, corner,
                      into);
  };
  const auto gather_windows = [=](const KernelArgs& args, const Corner& corner, Tile<Real>& into) {
    const Stored<T>* image = args.input<Stored<T>>(0) + corner.batch * channels * window.inputs;
    const Index first_channel = corner.row / window.taps;
    into.setZero();
    for (Index column = 0; column < into.cols(); ++column) {
      window.for_each_tap(corner.column + column, [&](Index tap, Index offset) {
        for (Index channel = first_channel, row = channel * window.taps + tap - corner.row; row < into.rows();
             ++channel, row += window.taps) {
          if (row >= 0) into(row, column) = static_cast<Real>(image[channel * window.inputs + offset]);
        }
      });
    }
  };
  return product_kernel<T>(request, size, gather_weights, gather_windows);
}

}  // namespace

std::optional<Kernel> prepare_matmul(KernelRequest& request) {
  return dispatch_floating(request.steps[0].dtype, [&]<class T>() { return matmul_kernel<T>(request); });
}

std::optional<Kernel> prepare_conv(KernelRequest& request) {
  for (Operand& input : request.inputs) input.require_contiguous();
  return dispatch_floating(request.steps[0].dtype, [&]<class T>() { return conv_kernel<T>(request); });
}

}  // namespace engine::eigen
