#include "core/random.hpp"

#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "core/fail.hpp"
#include "core/thread_context.hpp"
#include "engine/core/generator.hpp"
#include "platform/process.hpp"

namespace engine {
namespace detail {
namespace {

constexpr std::uint64_t golden_gamma = 0x9e3779b97f4a7c15;

std::uint64_t next_bits(std::uint64_t& state) {
  std::uint64_t bits = state += golden_gamma;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Uniform in [0, 1).
double next_unit(std::uint64_t& state) { return static_cast<double>(next_bits(state) >> 11) * 0x1p-53; }

/// cos(2 pi turn) for a turn in [0, 1). The library's branches would be mispredicted on random angles.
inline double cosine_of_turn(double turn) {
  const double x = 2 * std::numbers::pi * (std::abs(turn - 0.5) - 0.25);  // the result is its sine
  double series = 1;
#pragma GCC unroll 10
  for (int n = 20; n > 0; n -= 2) series = 1 - x * x * (1.0 / (n * (n + 1))) * series;
  return x * series;
}

constinit std::atomic<bool> is_seeded{false};

std::uint64_t entropy() {
  std::random_device source;
  return std::uint64_t{source()} << 32 | source();
}

}  // namespace

std::uint64_t skip_ahead(std::uint64_t state, std::int64_t count) {
  return state + 2 * static_cast<std::uint64_t>(count) * golden_gamma;
}

std::atomic<std::uint64_t>& random_state() {
  if (std::atomic<std::uint64_t>* own = thread_context().random_state) return *own;
  static std::atomic<std::uint64_t> state = entropy();
  static std::atomic<std::uint64_t> forks = fork_count();
  if (forks.load(std::memory_order_relaxed) != fork_count()) {
    if (!is_seeded) state = entropy();
    forks = fork_count();
  }
  return state;
}

void seed_random_state(std::uint64_t seed) {
  is_seeded = true;
  random_state() = seed;
}

std::uint64_t derive_seed(std::uint64_t state) { return next_bits(state); }

void fill_uniform(void* data, DType dtype, std::int64_t count, std::uint64_t state, double low, double high) {
  if (!(low < high)) fail("a uniform range needs low < high, got {} and {}", low, high);
  dispatch(dtype, [&]<class T>() {
    for (std::int64_t i = 0; i < count; ++i) {
      const double value = low + (high - low) * next_unit(state);
      const T rounded = convert<T>(is_floating(dtype_of<T>) ? value : std::floor(value));
      // Rounding to T can reach the excluded bound.
      static_cast<T*>(data)[i] = convert<double>(rounded) < high ? rounded : convert<T>(low);
    }
  });
}

void fill_normal(void* data, DType dtype, std::int64_t count, std::uint64_t state, double mean,
                 double deviation) {
  if (!is_floating(dtype)) fail<TypeError>("a normal distribution needs a floating dtype, got {}", dtype);
  dispatch_floating(dtype, [&]<class T>() {
    // Each step is a long chain, so a block of draws takes it together.
    constexpr std::int64_t block = 64;
    std::array<double, block> radii{};
    std::array<double, block> turns{};
    for (std::int64_t first = 0; first < count; first += block) {
      const std::int64_t used = std::min(block, count - first);
      for (std::int64_t i = 0; i < used; ++i) {
        radii[i] = -2 * std::log(1 - next_unit(state));
        turns[i] = next_unit(state);
      }
      for (std::int64_t i = 0; i < used; i += 4) {
        for (std::int64_t j = 0; j < 4; ++j) turns[i + j] = cosine_of_turn(turns[i + j]);
      }
      for (std::int64_t i = 0; i < used; ++i)
        static_cast<T*>(data)[first + i] = convert<T>(mean + deviation * std::sqrt(radii[i]) * turns[i]);
    }
  });
}

}  // namespace detail

Tensor Generator::uniform(const Shape& shape, double low, double high, DType dtype) {
  Tensor tensor = Tensor::empty(shape, dtype);
  detail::fill_uniform(tensor.data(), dtype, tensor.count(), state_, low, high);
  state_ = detail::skip_ahead(state_, tensor.count());
  return tensor;
}

Tensor Generator::normal(const Shape& shape, double mean, double deviation, DType dtype) {
  Tensor tensor = Tensor::empty(shape, dtype);
  detail::fill_normal(tensor.data(), dtype, tensor.count(), state_, mean, deviation);
  state_ = detail::skip_ahead(state_, tensor.count());
  return tensor;
}

}  // namespace engine
