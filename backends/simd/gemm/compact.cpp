#include "simd/gemm/compact.hpp"

#include <cstring>
#include <numeric>

#include "core/fail.hpp"
#include "core/scope_exit.hpp"
#include "core/tensor_detail.hpp"
#include "simd/fusions.hpp"
#include "simd/isa/integer_kernels.hpp"
#include "simd/isa/low_precision.hpp"

namespace engine::simd {

using namespace detail;

namespace {

constexpr Index largest_group = 128;

/// A single row is bound by memory, so its tiles decode the weights themselves.
void decode_as_floats(WeightType type, PanelFormat format, GemmShape& shape) {
  const CompactKernels& kernels = low_precision_kernels().compact[static_cast<std::size_t>(type)];
  const bool is_direct = shape.rows <= 2 && shape.segments.size() == 1 && shape.a_step == 1;
  shape.format = format;
  if (is_direct) {
    shape.tiles = &kernels.one_row;
  } else {
    shape.format.unpack = kernels.unpack;
  }
}

/// `pack_panel(panel, into)` fills memory that is zeros.
template <class PackPanel>
Tensor prepacked(const KernelRequest& request, const Gemm& gemm, const std::string& format,
                 const PackPanel& pack_panel) {
  return request.weights->get(
      request.inputs[1].constant,
      fmt::format("{} in panels of {} by {}", format, gemm.panel_width(), gemm.lanes()), [&] {
        Tensor packed = Tensor::empty({gemm.packed_floats()});
        parallel_for(threads_for(gemm.packed_floats(), request.threads), gemm.panels(),
                     [&](Index panel, int) {
                       auto* into = static_cast<std::uint8_t*>(packed.data()) + gemm.panel_offset(panel);
                       std::fill_n(into, gemm.panel_bytes(panel), 0);
                       pack_panel(panel, into);
                     });
        return packed;
      });
}

/// The inputs of `quantized_matmul`, as unsigned levels.
class QuantizedWeight {
 public:
  explicit QuantizedWeight(const KernelRequest& request)
      : bits(request.attribute(bits_key)),
        block_size_(request.attribute(attr::block_size)),
        is_packed_along_depth_(bits == 8 || request.attribute(attr::axis) == 1),
        flip_(request.inputs[1].dtype == DType::int8 ? 1U << (bits - 1) : 0),
        bytes_(request.inputs[1].constant),
        scales_(request.inputs[2].constant),
        zero_points_(request.inputs[3].constant) {}

  /// One group of one column, whose words lie `lanes` apart.
  void pack_group(Index column, Index first, Index group, Index lane, Index lanes, std::uint8_t* into) const {
    const auto offset = [&](const Tensor& x) {
      return column * x.strides()[0] + first / block_size_ * x.strides()[1];
    };
    const float scale = dispatch_floating(scales_.dtype(), [&]<class T>() {
      return convert<float>(static_cast<const T*>(scales_.data())[offset(scales_)]);
    });
    std::memcpy(into + 4 * lane, &scale, sizeof(scale));
    into[4 * lanes + lane] =
        static_cast<const std::uint8_t*>(zero_points_.data())[offset(zero_points_)] + flip_;

    const auto* bytes = static_cast<const std::uint8_t*>(bytes_.data());
    const Index across = bytes_.strides()[0];
    const Index along = bytes_.strides()[1];
    const unsigned flips = bits == 4 ? flip_ * 17 : flip_;
    std::uint8_t* words = into + group_header_bytes * lanes + 4 * lane;
    for (Index i = 0, at = first * bits / 8; i < group * bits / 8; ++i, ++at) {
      const auto nibble = [&](Index k) {
        return bytes[column / 2 * across + k * along] >> (column % 2 * 4) & 15;
      };
      const unsigned byte = is_packed_along_depth_ ? bytes[column * across + at * along]
                                                   : nibble(2 * at) | nibble(2 * at + 1) << 4;
      words[(i >> 2) * 4 * lanes + (i & 3)] = byte ^ flips;
    }
  }

  std::string identity() const {
    return fmt::format("{} bits {}, blocks of {}, scales {} {}, zero points {} {}", bits,
                       is_packed_along_depth_, block_size_, scales_.data(), scales_.strides(),
                       zero_points_.data(), zero_points_.strides());
  }

  Index bits;

 private:
  Index block_size_;
  bool is_packed_along_depth_;
  unsigned flip_;
  Tensor bytes_;
  Tensor scales_;
  Tensor zero_points_;
};

Index group_of(const KernelRequest& request) {
  return group_for(request.inputs[0].sizes.back(), request.attribute(attr::block_size));
}

}  // namespace

Packing half_packing(const KernelRequest& request, WeightMatrix matrix, GemmShape& shape) {
  const Operand& weight = request.inputs[1];
  decode_as_floats(weight.dtype == DType::float16 ? WeightType::float16 : WeightType::bfloat16,
                   {.unit_bytes = 2}, shape);
  return {.prepack = [&, matrix = std::move(matrix)](const Gemm& gemm) {
    return prepacked(request, gemm, "half floats for " + request.op().name,
                     [&](Index panel, std::uint8_t* into) {
                       const auto* first = static_cast<const std::uint16_t*>(weight.constant.data()) +
                                           panel * gemm.panel_width() * matrix.column_stride;
                       const Index columns = gemm.columns_of(panel);
                       const Index width = gemm.packed_width(panel);
                       auto* row = reinterpret_cast<std::uint16_t*>(into);
                       for (const Index offset : matrix.depth_offsets) {
                         for (Index i = 0; i < columns; ++i)
                           row[i] = first[offset + i * matrix.column_stride];
                         row += width;
                       }
                     });
  }};
}

Index group_for(Index depth, Index block_size) {
  const Index group = std::gcd(std::gcd(depth, block_size), largest_group);
  return group >= 8 ? group : 0;
}

bool rounds_rows(const KernelRequest& request) {
  return request.attribute(attr::int8_products) && request.attribute(bits_key) == 4 &&
         integer_kernels().blocks != nullptr && group_of(request) % BlockKernel::block == 0;
}

Packing quantized_packing(const KernelRequest& request, GemmShape& shape) {
  const QuantizedWeight weight(request);
  const Index depth = shape.depth();
  const Index group = group_of(request);
  const Index group_bytes = group_header_bytes + group * weight.bits / 8;
  const bool is_by_vector = rounds_rows(request);
  Packing packing;
  if (is_by_vector) {
    const BlockKernel& kernel = *integer_kernels().blocks;
    const Index stride =
        round_up(depth / BlockKernel::block * BlockKernel::words_per_block, line_floats) | line_floats;
    packing.row_stride = std::exchange(shape.a.stride, stride);
    packing.rows = [=, from_stride = packing.row_stride, encode = kernel.encode](
                       const float* a, Index rows, Index /*depth*/, float* into) {
      for (Index row = 0; row < rows; ++row) encode(a + row * from_stride, depth, into + row * stride);
    };
    shape.tiles = &kernel.tiles;
    shape.segment_depth = depth / group;
    shape.step_cost = group / 2;
    shape.format = {.unit_bytes = group_bytes, .group = group};
  } else {
    decode_as_floats(weight.bits == 8 ? WeightType::uint8 : WeightType::uint4, {group, group_bytes, group},
                     shape);
  }
  packing.prepack = [=, &request](const Gemm& gemm) {
    const ScopeExit release([&] { release_mapped_pages(request.inputs[2].constant); });
    return prepacked(request, gemm, fmt::format("{}, by vector {}", weight.identity(), is_by_vector),
                     [&](Index panel, std::uint8_t* into) {
                       const Index lanes = gemm.lanes();
                       const Index groups = depth / group;
                       const Index vectors = gemm.packed_width(panel) / lanes;
                       for (Index g = 0; g < groups; ++g) {
                         for (Index i = 0; i < gemm.columns_of(panel); ++i) {
                           const Index place =
                               is_by_vector ? i / lanes * groups + g : g * vectors + i / lanes;
                           weight.pack_group(panel * gemm.panel_width() + i, g * group, group, i % lanes,
                                             lanes, into + place * lanes * group_bytes);
                         }
                       }
                     });
  };
  return packing;
}

}  // namespace engine::simd
