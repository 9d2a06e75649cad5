// Convolution and pooling of 8-bit levels, channels last.
#include <bit>
#include <cstring>

#include "core/fail.hpp"
#include "simd/conv/planar.hpp"
#include "simd/gemm/integer_product.hpp"
#include "simd/gemm/requantizer.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// Copies the windows of a block of output pixels into rows (im2col), with the zero point for padding. The
/// rows are encoded right afterwards, so the copy never leaves the cache.
class WindowRows {
 public:
  WindowRows(const Window& window, Index channels, Index group_channels)
      : outer_(window.axes.begin(), window.axes.end() - 1),
        x_(window.axes.back()),
        channels_(channels),
        group_channels_(group_channels),
        outer_taps_(window.taps / x_.kernel) {
    const bool taps_adjoin = channels == group_channels && x_.dilation == 1;
    whole_begin_ = inside(0).first;
    whole_end_ = taps_adjoin ? inside(x_.kernel - 1).second : 0;
  }

  void operator()(Index first_row, std::uint8_t* scratch, LevelRows& rows) const {
    const Index stride = rows.depth + IntegerProduct::row_slack;
    for (Index done = 0; done < rows.rows;) {
      const Index begin = (first_row + done) % x_.output;
      const Index end = std::min(x_.output, begin + rows.rows - done);
      for (Index tap = 0; tap < outer_taps_; ++tap) {
        const Line line{source_line(rows.first, (first_row + done) / x_.output, tap),
                        rows.end,
                        scratch + done * stride + tap * x_.kernel * group_channels_,
                        stride,
                        begin,
                        static_cast<std::uint8_t>(rows.zero_point ^ rows.flip)};
        const Index whole_begin = std::clamp(whole_begin_, begin, end);
        const Index whole_end = std::clamp(whole_end_, whole_begin, end);
        copy_taps(line, begin, whole_begin);
        copy_runs(line, whole_begin, whole_end, 0, x_.kernel * group_channels_, true);
        copy_taps(line, whole_end, end);
      }
      done += end - begin;
    }
    rows.first = scratch;
    rows.stride = stride;
    rows.end = scratch + rows.rows * stride;
  }

 private:
  /// One line of the input, and where it goes for the output pixels from `first` on.
  struct Line {
    const std::uint8_t* from;  // null for padding
    const std::uint8_t* readable_end;
    std::uint8_t* to;
    Index stride;
    Index first;
    std::uint8_t padding;
  };

  /// The output positions for which this tap is no padding.
  std::pair<Index, Index> inside(Index tap) const {
    const auto first_at = [&](Index source) {
      return ceil_div(std::max<Index>(source - x_.source(0, tap), 0), x_.stride);
    };
    return {first_at(0), first_at(x_.input)};
  }

  const std::uint8_t* source_line(const std::uint8_t* images, Index line, Index tap) const {
    Index offset = 0;
    Index pitch = x_.input * channels_;
    for (std::size_t i = outer_.size(); i-- > 0;) {
      const WindowAxis& axis = outer_[i];
      const Index source = axis.source(line % axis.output, tap % axis.kernel);
      if (source < 0 || source >= axis.input) return nullptr;
      offset += source * pitch;
      pitch *= axis.input;
      line /= axis.output;
      tap /= axis.kernel;
    }
    return images + line * pitch + offset;
  }

  void copy_taps(const Line& line, Index begin, Index end) const {
    for (Index tap = 0; begin < end && tap < x_.kernel; ++tap) {
      const Index first = std::clamp(inside(tap).first, begin, end);
      const Index last = std::clamp(inside(tap).second, first, end);
      copy_runs(line, begin, first, tap, group_channels_, false);
      copy_runs(line, first, last, tap, group_channels_, true);
      copy_runs(line, last, end, tap, group_channels_, false);
    }
  }

  /// Whole pieces are copied. What is too much is overwritten by the next run, or falls into the row's slack.
  void copy_runs(const Line& line, Index begin, Index end, Index tap, Index length, bool is_inside) const {
    constexpr Index piece = 16;
    if (begin == end) return;
    const Index stride = line.stride;
    std::uint8_t* to = line.to + (begin - line.first) * stride + tap * group_channels_;
    if (!is_inside || line.from == nullptr) {
      for (Index x = begin; x < end; ++x, to += stride) std::memset(to, line.padding, length);
      return;
    }
    const Index step = x_.stride * channels_;
    const std::uint8_t* from = line.from + x_.source(begin, tap) * channels_;
    const Index readable = line.readable_end - from;
    for (Index at = 0; at < (end - begin) * step; at += step, to += stride) {
      if (length > 4 * piece || at + length + piece > readable) {
        std::memcpy(to, from + at, length);
        continue;
      }
      for (Index i = 0; i < length; i += piece) std::memcpy(to + i, from + at + i, piece);
    }
  }

  std::vector<WindowAxis> outer_;
  WindowAxis x_;
  Index channels_;
  Index group_channels_;
  Index outer_taps_;
  Index whole_begin_;  // the positions whose taps along x are one run of memory
  Index whole_end_;
};

WindowRow row_of(const KernelArgs& args, const PlanarWindow& window, Index line, std::uint8_t flip) {
  const Index image = line / window.y.output * window.y.input * window.x.input * window.channels;
  return {.y = &window.y,
          .x = &window.x,
          .row = line % window.y.output,
          .channels = window.channels,
          .image_pitch = window.channels,
          .levels = {args.input<std::uint8_t>(0) + image, std::bit_cast<std::uint32_t>(0x1p23F) | flip}};
}

/// Floats hold the sums of a depthwise window exactly, and multiply as fast as 16-bit integers would here.
std::optional<Kernel> prepare_integer_depthwise(KernelRequest& request, const PlanarWindow& window,
                                                const Walk& walk) {
  constexpr Index exact_taps = (1 << 24) / (255 * 255);
  const Operand& weight = request.inputs[1];
  const Tensor& zero_points = request.inputs[3].constant;
  const Index taps = window.y.kernel * window.x.kernel;
  if (taps > exact_taps || !weight.constant.defined() || !zero_points.defined() || request.steps.size() == 1)
    return std::nullopt;
  const Index width = std::min(round_up(window.channels, microkernels().lanes), IntegerSums::max_columns);
  std::optional<Requantizer> requantizer = Requantizer::make(request, walk, width);
  if (!requantizer) return std::nullopt;

  // For each block of channels, [taps, width].
  const Index blocks = ceil_div(window.channels, width);
  const Tensor weights = request.weights->get(
      weight.constant, fmt::format("depthwise by {} less {}", width, zero_points.data()), [&] {
        const std::vector<float> levels = weight.constant.to_vector<float>();
        const std::vector<float> zeros = zero_points.to_vector<float>();
        std::vector<float> packed(blocks * taps * width);
        for (Index i = 0; i < std::ssize(levels); ++i) {
          const Index channel = i / taps;
          packed[(channel / width * taps + i % taps) * width + channel % width] =
              levels[i] - zeros[channel % zeros.size()];
        }
        return Tensor::from(packed, {packed.size()});
      });
  const Index lines = window.images * window.y.output;
  const int threads = threads_for(request.outputs[0].count() * 4, request.threads);
  const Index lines_per_task =
      std::max<Index>(1, std::min(lines / (Index{8} * threads), 4096 / (window.x.output * width)));
  const Index worker_floats = round_up(lines_per_task * window.x.output * width, line_floats);
  const auto run = [=, flip = sign_flip(request.inputs[0]),
                    depthwise = low_precision_kernels().depthwise](const KernelArgs& args) {
    parallel_for(threads, ceil_div(lines, lines_per_task), [&](Index task, int worker) {
      float* const sums = static_cast<float*>(args.scratch) + worker * worker_floats;
      const Index first = task * lines_per_task;
      const Index count = std::min(lines_per_task, lines - first);
      for (Index channel = 0; channel < window.channels; channel += width) {
        const Index channels = std::min(width, window.channels - channel);
        for (Index line = 0; line < count; ++line) {
          WindowRow row = row_of(args, window, first + line, flip);
          row.levels.image += channel;
          row.levels.zero_point = 0x1p23F + static_cast<float>(*args.input<std::uint8_t>(2) ^ flip);
          row.channels = channels;
          row.pitch = row.tap_pitch = width;
          row.weights = static_cast<const float*>(weights.data()) + channel * taps;
          row.output = sums + line * window.x.output * width;
          depthwise(row);
        }
        const Index pixels = count * window.x.output;
        requantizer->run(
            args, {0, first * window.x.output, pixels, channel, channels},
            {.sums = sums, .are_floats = true, .stride = width, .rows = pixels, .columns = channels});
      }
    });
  };
  return Kernel{run, threads * worker_floats * Index{sizeof(float)}};
}

}  // namespace

std::optional<Kernel> prepare_integer_conv(KernelRequest& request) {
  Operand& input = request.inputs[0];
  const Operand& weight = request.inputs[1];
  if (!has_plain_zero_points(request, -std::ssize(weight.sizes))) return std::nullopt;
  const Window window(input.sizes, {weight.sizes.begin() + 2, weight.sizes.end()},
                      request.steps[0].attributes);
  const Ints channels_last = order_with_last(input.sizes.size(), {1});
  const auto groups = request.attribute(attr::groups);
  const Index channels = input.sizes[1];
  const Index rows = input.sizes[0] * window.positions;
  input.require_order(channels_last);
  request.outputs[0].allow_row_gaps(channels_last);

  if (const auto planar =
          groups == channels && weight.sizes[0] == channels ? PlanarWindow::of(request) : std::nullopt) {
    const std::optional<Walk> walk = epilogue_walk(request, channels_last, {}, rows, channels);
    if (auto kernel = walk ? prepare_integer_depthwise(request, *planar, *walk) : std::nullopt) return kernel;
  }

  const Index filters = weight.sizes[0] / groups;
  const std::optional<Walk> walk = epilogue_walk(request, channels_last, {groups}, rows, filters, true);
  if (!walk) return std::nullopt;
  const bool is_per_filter = request.inputs[3].count() > 1;
  IntegerProduct product{.rows = rows,
                         .columns = filters,
                         .b = WeightMatrix::of_filters(weight),
                         .batch = {{groups}, {weight.sizes[1]}, {filters * weight.strides[0]}},
                         .source = WindowRows(window, channels, weight.sizes[1]),
                         .gathers = true,
                         .zero_point_stride = is_per_filter ? 1 : 0,
                         .zero_point_batch_stride = is_per_filter ? filters : 0};
  if (std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
        return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
      })) {
    product.gathers = false;
    product.source = [channels](Index first_row, std::uint8_t*, LevelRows& pixels) {
      pixels.first += first_row * channels;
      pixels.stride = channels;
    };
  }
  return integer_kernel(request, std::move(product), *walk);
}

std::optional<Kernel> prepare_integer_max_pool(KernelRequest& request) {
  const std::optional<PlanarWindow> window = PlanarWindow::of(request);
  if (!window) return std::nullopt;
  Operand& output = request.outputs[0];
  request.inputs[0].require_order(window->channels_last);
  output.allow_row_gaps(window->channels_last);
  const int threads = threads_for(output.count(), request.threads);
  return Kernel{[=, window = *window, flip = sign_flip(output), pitch = output.strides.back(),
                 pool = low_precision_kernels().max_pool](const KernelArgs& args) {
    parallel_ranges(threads, window.images * window.y.output, [&](Index begin, Index end) {
      for (Index line = begin; line < end; ++line) {
        WindowRow row = row_of(args, window, line, flip);
        row.pitch = pitch;
        pool(row, args.output<std::uint8_t>() + line * window.x.output * pitch);
      }
    });
  }};
}

}  // namespace engine::simd
