#include "simd/gemm/compact.hpp"

#include <bit>
#include <cstring>
#include <numeric>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "ops/gathering.hpp"
#include "simd/fusions.hpp"
#include "simd/gemm/quantized_weight.hpp"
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

/// `pack_panel(panel, into)` fills memory that is zeros. `release(first, count)` is told of the columns that
/// are done, so that a large weight is never in memory twice.
template <class PackPanel, class Release>
Tensor prepacked(const KernelRequest& request, const Gemm& gemm, const std::string& format,
                 const PackPanel& pack_panel, const Release& release) {
  return request.weights->get(
      request.inputs[1].constant,
      fmt::format("{} in panels of {} by {}", format, gemm.panel_width(), gemm.lanes()), [&] {
        Tensor packed = Tensor::empty({gemm.packed_floats()});
        const Index together = std::max<Index>((2 << 20) / gemm.panel_bytes(0), request.threads);
        for (Index first = 0; first < gemm.panels(); first += together) {
          const Index count = std::min(together, gemm.panels() - first);
          parallel_for(threads_for(gemm.packed_floats(), request.threads), count, [&](Index i, int) {
            auto* into = static_cast<std::uint8_t*>(packed.data()) + gemm.panel_offset(first + i);
            std::fill_n(into, gemm.panel_bytes(first + i), 0);
            pack_panel(first + i, into);
          });
          // Reading a page maps its neighbours too, so the columns before these are released again.
          const Index from = std::max<Index>(first - together, 0) * gemm.panel_width();
          release(from, std::min((first + count) * gemm.panel_width(), gemm.shape().columns) - from);
        }
        return packed;
      });
}

/// Where a column lies in its panel.
struct Place {
  std::uint8_t* panel;
  Index vector;
  Index vectors;
  Index lane;
  Index lanes;
};

/// The prepacking that calls `pack_column(row, levels, place)` for each row of the weight.
template <class PackColumn>
auto by_columns(const KernelRequest& request, const QuantizedWeight& weight, const std::string& format,
                const PackColumn& pack_column) {
  return [=, &request](const Gemm& gemm) {
    const auto pack_panel = [&](Index panel, std::uint8_t* into) {
      std::vector<std::uint8_t> levels(weight.length());
      for (Index i = 0; i < gemm.columns_of(panel); ++i) {
        const Index row = panel * gemm.panel_width() + i;
        weight.read_levels(row, 0, weight.length(), levels.data());
        pack_column(row, levels.data(),
                    Place{into, i / gemm.lanes(), gemm.packed_width(panel) / gemm.lanes(), i % gemm.lanes(),
                          gemm.lanes()});
      }
    };
    return prepacked(request, gemm, weight.identity() + format, pack_panel,
                     [&](Index first, Index count) { weight.release(first, count); });
  };
}

template <class T>
void put(T value, std::uint8_t* first, Index i) {
  std::memcpy(first + i * sizeof(T), &value, sizeof(T));
}

template <class T>
T get(const std::uint8_t* first, Index i) {
  T value;
  std::memcpy(static_cast<void*>(&value), first + i * sizeof(T), sizeof(T));
  return value;
}

/// For the float tiles; see WeightType.
Packing expanding_packing(const KernelRequest& request, const QuantizedWeight& weight, GemmShape& shape) {
  const Index bits = request.attribute(bits_key);
  const Index depth = shape.depth();
  const Index group = group_for(depth, weight.block_size);
  const Index group_bytes = group_header_bytes + group * bits / 8;
  decode_as_floats(bits == 8 ? WeightType::uint8 : WeightType::uint4,
                   {group, group_bytes, {group, depth / group, false, 0}}, shape);
  const auto pack_column = [=](Index row, const std::uint8_t* levels, const Place& place) {
    const auto& [panel, vector, vectors, lane, lanes] = place;
    for (Index first = 0; first < depth; first += group) {
      std::uint8_t* into = panel + (first / group * vectors + vector) * lanes * group_bytes;
      put(weight.scale(row, first / weight.block_size), into, lane);
      into[4 * lanes + lane] = static_cast<std::uint8_t>(weight.zero_point(row, first / weight.block_size));
      into += group_header_bytes * lanes + 4 * lane;
      const std::uint8_t* from = levels + first;
      for (Index i = 0; i < group * bits / 8; ++i)
        into[(i >> 2) * 4 * lanes + (i & 3)] = bits == 8 ? from[i] : from[2 * i] | from[2 * i + 1] << 4;
    }
  };
  return {.prepack = by_columns(request, weight, "", pack_column)};
}

/// Writes one column of a block, and returns the end of that.
std::uint8_t* pack_block(const BlockKernel& kernel, const std::uint8_t* levels, const Place& place,
                         std::uint8_t* into) {
  const auto [bits, quads, lane, plane_bytes] =
      std::array{kernel.bits, kernel.block / 4, place.lane, 4 * place.lanes};
  const auto put_plane = [&](std::uint32_t word) {
    put(word, std::exchange(into, into + plane_bytes), lane);
  };
  const std::uint32_t signs = kernel.has_signed_levels ? 0x80808080 : 0;
  std::uint32_t rest = 0;
  for (Index i = 0; i < quads; i += 2) {
    const auto first = get<std::uint32_t>(levels, i);
    const auto second = get<std::uint32_t>(levels, i + 1);
    if (bits == 8) {
      put_plane(first ^ signs);
      put_plane(second ^ signs);
    } else {
      put_plane((first & 0x0f0f0f0f) | (second & 0x0f0f0f0f) << 4);
      rest |= ((first >> 4 & 0x03030303) | (second >> 4 & 0x03030303) << (bits - 4)) << (i * (bits - 4));
    }
  }
  if (bits % 4 != 0) put_plane(rest);
  return into;
}

/// The values of one column of a strip.
void unpack_column(const BlockKernel& kernel, const LevelFormat& format, const std::uint8_t* strip,
                   Index lane, float* into) {
  const Index lanes = kernel.tiles.lanes;
  const auto factor = get<float>(std::exchange(strip, strip + 4 * lanes), lane);
  for (Index group = 0; group < format.groups; ++group) {
    const auto scale = convert<float>(get<Float16>(strip, lane));
    const float offset =
        format.has_offsets ? convert<float>(get<Float16>(strip, lanes + lane)) : scale * format.zero_point;
    strip += (format.has_offsets ? 4 : 2) * lanes;
    for (Index left = format.group; left > 0; left -= kernel.block, strip += 4 * lanes * kernel.planes()) {
      const auto plane = [&](Index i) { return get<std::uint32_t>(strip, i * lanes + lane); };
      const std::uint32_t rest = kernel.bits % 4 != 0 ? plane(kernel.block / 8) : 0;
      const std::uint32_t high_bits = kernel.bits == 5 ? 0x01010101 : 0x03030303;
      for (Index i = 0; i < kernel.block / 4; ++i) {
        const std::uint32_t quad = kernel.bits == 8 ? plane(i)
                                                    : (plane(i / 2) >> (i % 2 * 4) & 0x0f0f0f0f) |
                                                          (rest >> (i * (kernel.bits - 4)) & high_bits) << 4;
        for (const std::uint8_t level : std::bit_cast<std::array<std::uint8_t, 4>>(quad))
          *into++ = (static_cast<float>(kernel.has_signed_levels ? static_cast<std::int8_t>(level) : level) *
                         scale -
                     offset) *
                    factor;
      }
    }
  }
}

/// For the tiles of a BlockKernel.
Packing rounding_packing(const KernelRequest& request, const QuantizedWeight& weight,
                         const BlockKernel& kernel, GemmShape& shape) {
  const Index depth = shape.depth();
  const Index group = std::gcd(depth, weight.block_size);
  const float shift = kernel.has_signed_levels ? 128 : 0;
  const LevelFormat format{group, depth / group, !weight.has_one_zero_point(),
                           weight.zero_point(0, 0) - shift};
  const Index column_bytes = 4 + format.groups * (format.has_offsets ? 4 : 2) + depth * kernel.bits / 8;
  const auto pack_column = [=, &kernel](Index row, const std::uint8_t* levels, const Place& place) {
    std::vector<std::pair<float, float>> headers(ceil_div(depth, weight.block_size));
    // A power of two brings the column's numbers to the top of float16's range.
    float largest = 0x1p-100F;
    for (Index block = 0; auto& [scale, offset] : headers) {
      scale = weight.scale(row, block);
      offset = format.has_offsets ? (weight.zero_point(row, block) - shift) * scale : 0;
      ++block;
      if (std::isfinite(scale + offset)) largest = std::max({largest, std::abs(scale), std::abs(offset)});
    }
    const float factor = std::ldexp(1.0F, std::ilogb(largest) - 14);
    std::uint8_t* into = place.panel + place.vector * place.lanes * column_bytes;
    put(factor, into, place.lane);
    into += 4 * place.lanes;
    for (Index first = 0; first < depth; first += group) {
      const auto [scale, offset] = headers[first / weight.block_size];
      put(Float16(scale / factor), into, place.lane);
      if (format.has_offsets) put(Float16(offset / factor), into, place.lanes + place.lane);
      into += (format.has_offsets ? 4 : 2) * place.lanes;
      for (Index k = first; k < first + group; k += kernel.block)
        into = pack_block(kernel, levels + k, place, into);
    }
  };
  const Index stride = round_up(depth / kernel.block * kernel.words_per_block(), line_floats) | line_floats;
  const Index row_stride = std::exchange(shape.a.stride, stride);
  shape.tiles = &kernel.tiles;
  shape.segment_depth = 1;  // the tiles take the whole depth as one step
  shape.step_cost = depth;
  shape.format = {.unit_bytes = column_bytes, .levels = format};
  return {.prepack = by_columns(request, weight, fmt::format(", for int8 rows and {} bits", kernel.bits),
                                pack_column),
          .rows =
              [=, encode = kernel.encode](const float* a, Index rows, Index /*depth*/, float* into) {
                for (Index row = 0; row < rows; ++row)
                  encode(a + row * row_stride, depth, into + row * stride);
              },
          .row_stride = row_stride};
}

/// Reads the weight in place, where its rows are B's steps or else B's columns.
PanelDecoder decoder_of(const QuantizedWeight& weight, bool rows_are_steps) {
  const auto expand = [weight](Index row, Index first, Index count, float* into, Index step) {
    std::array<std::uint8_t, largest_group + 2> levels;
    for (const Index end = first + count; first < end;) {
      const Index block = first / weight.block_size;
      const Index run = std::min({end, first + largest_group, (block + 1) * weight.block_size}) - first;
      weight.read_levels(row, first & -2,
                         std::min(round_up(first + run, Index{2}), weight.length()) - (first & -2),
                         levels.data());
      const float scale = weight.scale(row, block);
      const float zero_point = weight.zero_point(row, block);
      const std::uint8_t* from = &levels[first & 1];
      for (Index i = 0; i < run; ++i) into[i * step] = (static_cast<float>(from[i]) - zero_point) * scale;
      first += run;
      into += run * step;
    }
  };
  const auto in_vectors = rows_are_steps && weight.has_whole_vectors(microkernels().lanes)
                              ? low_precision_kernels().expand_levels
                              : nullptr;
  return [=](Index first_step, Index count, Index first_column, Index columns, Index width, float* into) {
    if (in_vectors != nullptr && columns == width)
      return in_vectors(weight.part(first_step, count, first_column, columns), into);
    if (columns < width) std::fill_n(into, count * width, 0.0F);
    for (Index i = 0; i < (rows_are_steps ? count : columns); ++i) {
      rows_are_steps ? expand(first_step + i, first_column, columns, into + i * width, 1)
                     : expand(first_column + i, first_step, count, into + i, width);
    }
  };
}

}  // namespace

Packing half_packing(const KernelRequest& request, WeightMatrix matrix, GemmShape& shape) {
  const Operand& weight = request.inputs[1];
  decode_as_floats(weight.dtype == DType::float16 ? WeightType::float16 : WeightType::bfloat16,
                   {.unit_bytes = 2}, shape);
  return {.prepack = [&, matrix = std::move(matrix)](const Gemm& gemm) {
    return prepacked(
        request, gemm, fmt::format("half floats, {} apart", matrix.column_stride),
        [&](Index panel, std::uint8_t* into) {
          const auto* first = static_cast<const std::uint16_t*>(weight.constant.data()) +
                              panel * gemm.panel_width() * matrix.column_stride;
          const Index columns = gemm.columns_of(panel);
          const Index width = gemm.packed_width(panel);
          auto* const rows = reinterpret_cast<std::uint16_t*>(into);
          // Each cache line is read in one go: the columns are often a power of two apart, and evict each
          // other.
          for (Index step = 0; step < matrix.depth(); step += 2 * line_floats) {
            const Index end = std::min(step + 2 * line_floats, matrix.depth());
            for (Index i = 0; i < columns; ++i) {
              const std::uint16_t* const column = first + i * matrix.column_stride;
              for (Index k = step; k < end; ++k) rows[k * width + i] = column[matrix.depth_offsets[k]];
            }
          }
        },
        [&](Index first, Index count) {
          if (matrix.column_stride == matrix.depth())
            release_mapped_pages(
                view_of(weight.constant, {count * matrix.depth()}, {1}, first * matrix.depth()));
        });
  }};
}

Index group_for(Index depth, Index block_size) {
  const Index group = std::gcd(std::gcd(depth, block_size), largest_group);
  return group >= 8 ? group : 0;
}

const BlockKernel* block_kernel_for(const KernelRequest& request) {
  const BlockKernels* kernels = integer_kernels().blocks;
  if (kernels == nullptr || !request.attribute(attr::int8_products) || request.attribute(is_across_key))
    return nullptr;
  const Index group = std::gcd(QuantizedWeight(request).length(), request.attribute(attr::block_size));
  const auto found = std::ranges::find_if(*kernels, [&](const BlockKernel& kernel) {
    return kernel.bits >= request.attribute(used_bits_key) && group % kernel.block == 0;
  });
  return found != kernels->end() ? &*found : nullptr;
}

Packing quantized_packing(const KernelRequest& request, GemmShape& shape) {
  const QuantizedWeight weight(request);
  if (const BlockKernel* kernel = block_kernel_for(request))
    return rounding_packing(request, weight, *kernel, shape);
  const bool is_across = request.attribute(is_across_key);
  if (!is_across && weight.has_whole_zero_points()) return expanding_packing(request, weight, shape);
  shape.decoder = decoder_of(weight, is_across);
  return {};
}

std::optional<Kernel> prepare_weight_columns(KernelRequest& request) {
  const Operand& weight = request.inputs[1];
  const BlockKernel* blocks = is_half(weight.dtype) ? nullptr : block_kernel_for(request);
  if (blocks == nullptr && !is_half(weight.dtype)) return std::nullopt;
  const Index depth = request.outputs[0].sizes.back();
  GemmShape shape{.rows = 1, .columns = weight.sizes[blocks != nullptr ? 0 : 1], .segment_depth = depth};
  const Packing packing =
      blocks != nullptr
          ? quantized_packing(request, shape)
          : half_packing(request, WeightMatrix::strided(depth, weight.strides[0], weight.strides[1]), shape);
  const Gemm gemm(shape);
  request.inputs[0].require_contiguous();
  return Kernel{[=, packed = packing.prepack(gemm), count = request.inputs[0].count(),
                 dtype = weight.dtype](const KernelArgs& args) {
    for (Index i = 0; i < count; ++i) {
      const Index column = checked_index(args.input<Index>(0)[i], gemm.shape().columns);
      const Index panel = column / gemm.panel_width();
      const Index within = column % gemm.panel_width();
      const auto* first = static_cast<const std::uint8_t*>(packed.data()) + gemm.panel_offset(panel);
      float* row = args.output<float>() + i * depth;
      if (blocks != nullptr) {
        const PanelFormat& format = gemm.shape().format;
        const Index lane = within % gemm.lanes();
        unpack_column(*blocks, format.levels, first + (within - lane) * format.unit_bytes, lane, row);
        continue;
      }
      for (Index k = 0, at = within; k < depth; ++k, at += gemm.packed_width(panel))
        row[k] = dtype == DType::float16 ? convert<float>(get<Float16>(first, at))
                                         : convert<float>(get<BFloat16>(first, at));
    }
  }};
}

}  // namespace engine::simd
