// The gradients of pooling, and the windows that cuDNN cannot describe. Each has three spatial axes.
#pragma once

#include "threads.cuh"

namespace engine::cuda {

struct WindowAxis {
  /// Calls `visit(offset)` for the input positions in the window of an output position.
  template <class Visit>
  HOST_DEVICE void for_each_tap(int64 position, const Visit& visit) const {
    for (int64 tap = 0, at = position * stride.value - before; tap < kernel; ++tap, at += dilation) {
      if (at >= 0 && at < input) visit(at * input_stride);
    }
  }

  /// Calls `visit(position)` for the output positions whose windows hold an input position.
  template <class Visit>
  HOST_DEVICE void for_each_window(int64 at, const Visit& visit) const {
    for (int64 tap = 0, start = at + before; tap < kernel && start >= 0; ++tap, start -= dilation) {
      const int64 position = stride.quotient(start);
      if (position * stride.value == start && position < output) visit(position);
    }
  }

  HOST_DEVICE int64 taps(int64 position, bool counts_padding) const {
    int64 count = 0;
    for (int64 tap = 0, at = position * stride.value - before; tap < kernel; ++tap, at += dilation)
      count += (counts_padding ? at < input + after : at >= 0 && at < input) ? 1 : 0;
    return count;
  }

  Divisor stride;
  int64 input, output, kernel, dilation, before, after;
  int64 input_stride, output_stride;
};

/// An element of the result: where its image and channel begin in an input-shaped and in a pooled tensor, its
/// coordinates, and its own offset.
struct Pixel {
  int64 input_plane, pooled_plane, z, y, x, offset;
};

struct Window {
  /// `visit(offset)`, in an input-shaped tensor and in row-major order.
  template <class Visit>
  HOST_DEVICE void for_each_tap(const Pixel& at, const Visit& visit) const {
    depth.for_each_tap(at.z, [&](int64 z) {
      height.for_each_tap(at.y, [&](int64 y) {
        width.for_each_tap(at.x, [&](int64 x) { visit(at.input_plane + z + y + x); });
      });
    });
  }

  /// `visit(pooled pixel)`
  template <class Visit>
  HOST_DEVICE void for_each_window(const Pixel& at, const Visit& visit) const {
    depth.for_each_window(at.z, [&](int64 z) {
      height.for_each_window(at.y, [&](int64 y) {
        width.for_each_window(at.x, [&](int64 x) {
          const int64 within = z * depth.output_stride + y * height.output_stride + x * width.output_stride;
          visit(Pixel{at.input_plane, at.pooled_plane, z, y, x, at.pooled_plane + within});
        });
      });
    });
  }

  HOST_DEVICE int64 taps(const Pixel& at, bool counts_padding) const {
    return depth.taps(at.z, counts_padding) * height.taps(at.y, counts_padding) *
           width.taps(at.x, counts_padding);
  }

  /// The offset of the first NaN or else the first largest element; -1 if there is only padding.
  template <class T>
  HOST_DEVICE int64 winner(const Pixel& at, const void* x) const {
    int64 best = -1;
    Computed<T> peak{};
    for_each_tap(at, [&](int64 offset) {
      const Computed<T> value = load<T>(x, offset);
      if (best >= 0 && (peak != peak || value <= peak)) return;
      best = offset;
      peak = value;
    });
    return best;
  }

  WindowAxis depth, height, width;
};

template <class Body, class Pixels>
struct Pool {
  HOST_DEVICE void run(const Thread& thread) const {
    if (thread.number() >= space.count.most) return;
    const Offsets<6> at = space.at(thread.number());
    body.run(window, {at[0], at[1], at[2], at[3], at[4], at[5]});
  }

  Pixels space;
  Window window;
  Body body;
};

/// The element of `values` at the winner in x. For a window of padding alone, the lowest value or 0.
template <class T, bool IsMaximum>
struct AtWinner {
  HOST_DEVICE void run(const Window& window, const Pixel& at) const {
    const int64 best = window.winner<T>(at, x);
    store<T>(y, at.offset,
             best >= 0   ? load<T>(values, best)
             : IsMaximum ? lowest<Computed<T>>()
                         : Computed<T>());
  }

  const void *x, *values;
  void* y;
};

template <class T>
struct FindWinners {
  HOST_DEVICE void run(const Window& window, const Pixel& at) const {
    winners[at.offset] = window.winner<T>(at, x);
  }

  const void* x;
  int64* winners;
};

template <class T>
struct ToWinners {
  HOST_DEVICE void run(const Window& window, const Pixel& at) const {
    Computed<T> sum = 0;
    window.for_each_window(at, [&](const Pixel& pooled) {
      if (winners[pooled.offset] == at.offset) sum += load<T>(dy, pooled.offset);
    });
    store<T>(dx, at.offset, sum);
  }

  const int64* winners;
  const void* dy;
  void* dx;
};

template <class T, bool CountsPadding>
struct Average {
  HOST_DEVICE void run(const Window& window, const Pixel& at) const {
    Computed<T> sum = 0;
    window.for_each_tap(at, [&](int64 offset) { sum += load<T>(x, offset); });
    store<T>(y, at.offset, sum / static_cast<Computed<T>>(window.taps(at, CountsPadding)));
  }

  const void* x;
  void* y;
};

template <class T, bool CountsPadding>
struct Spread {
  HOST_DEVICE void run(const Window& window, const Pixel& at) const {
    Computed<T> sum = 0;
    window.for_each_window(at, [&](const Pixel& pooled) {
      sum += load<T>(dy, pooled.offset) / static_cast<Computed<T>>(window.taps(pooled, CountsPadding));
    });
    store<T>(dx, at.offset, sum);
  }

  const void* dy;
  void* dx;
};

}  // namespace engine::cuda
