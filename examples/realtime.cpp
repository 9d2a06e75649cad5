// An audio callback that runs a model with a branch, and neither allocates nor takes a lock.
#include <cstdlib>
#include <engine/engine.hpp>
#include <iostream>

using namespace engine;

namespace {

constexpr std::int64_t block = 64;
std::size_t allocations = 0;

/// Silences a quiet block, and smooths and limits a loud one.
Tensor gate(const Tensor& samples) {
  const auto shape = [](Tensor x) {
    return tanh(conv(x, full({1, 1, 3}, 1.0 / 3), {.pad_mode = PadMode::same}));
  };
  return call(switch_(amax(abs(samples)) > 0.1, shape, [](Tensor x) { return x * 0; }), samples);
}

class Effect {
 public:
  Effect() { session_.run(inputs_, outputs_); }  // the first run plans every branch, and allocates

  void process(std::span<float, block> samples) {
    std::ranges::copy(samples, in_.begin());
    session_.run(inputs_, outputs_);
    std::ranges::copy(out_, samples.begin());
  }

 private:
  std::array<float, block> in_{};
  std::array<float, block> out_{};
  Tensors inputs_{TensorOf<float>::wrap(in_, {1, 1, block})};
  Tensors outputs_{TensorOf<float>::wrap(out_, {1, 1, block})};
  Session session_{compile(trace(gate, {{"samples", inputs_[0].type()}}), {.threads = 1})};
};

}  // namespace

// Only to count the allocations.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

int main() {
  Effect effect;
  std::array<float, block> samples{};
  const std::size_t before = allocations;
  for (int i = 0; i < 1000; ++i) {
    samples.fill(i % 2 == 0 ? 0.01F : 0.5F);
    effect.process(samples);
  }
  const std::size_t during = allocations - before;
  std::cout << "last sample " << samples[block / 2] << ", " << during << " allocations\n";
}
