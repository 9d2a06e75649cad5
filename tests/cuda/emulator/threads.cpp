// Runs a kernel's threads one after another. Where they meet at barriers or shuffles, each has a stack of its
// own.
#undef _FORTIFY_SOURCE  // which forbids jumps between stacks
#include <dlfcn.h>
#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <deque>
#include <vector>

#include "cuda/device/kernel_call.cuh"
#include "cuda/emulator/device.hpp"

struct CUkern_st {
  void (*function)(const void* argument);
  unsigned* block;
  unsigned* thread;
};

namespace emulator {
namespace {

using engine::cuda::block_size;
using engine::cuda::warp_size;

enum class Stop : std::uint8_t { end, barrier, shuffle };

struct Fiber {
  std::jmp_buf place;
  bool is_started = false;
  Stop stop = Stop::end;
  /// What it offered in its last two shuffles, since a lane may be one ahead of those that read it.
  std::array<unsigned, 2> offers;
  unsigned shuffles = 0;
  std::array<char, 64 << 10> stack;
};

std::array<Fiber, block_size> fibers;
std::jmp_buf scheduler;
Fiber* current = nullptr;
std::function<void()> thread_body;

// swapcontext would make a system call each time.
void yield(Stop stop) {
  require(current != nullptr, "all threads of a warp reach a barrier or shuffle, or none");
  current->stop = stop;
  if (_setjmp(current->place) == 0) _longjmp(scheduler, 1);
}

void barrier() { yield(Stop::barrier); }

unsigned shuffle(unsigned mask, unsigned value, int lane) {
  require(current != nullptr && mask == ~0U && lane >= 0 && lane < warp_size, "a whole warp shuffles");
  const unsigned turn = current->shuffles++ % 2;
  current->offers[turn] = value;
  yield(Stop::shuffle);
  return fibers[(current - fibers.data()) / warp_size * warp_size + lane].offers[turn];
}

void serve() {
  for (;; yield(Stop::end)) thread_body();
}

Stop resume(Fiber& fiber) {
  current = &fiber;
  if (_setjmp(scheduler) == 0) {
    if (std::exchange(fiber.is_started, true)) _longjmp(fiber.place, 1);
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    makecontext(&start, serve, 0);
    setcontext(&start);
  }
  return std::exchange(current, nullptr)->stop;
}

/// The order of blocks, warps and lanes alternates, so that a race changes a result.
bool is_reversed = false;
unsigned nth(unsigned i, unsigned count) { return is_reversed ? count - 1 - i : i; }

/// To its end or to the next barrier, ahead of the other warps.
Stop run_warp(const CUkern_st& kernel, unsigned warp, bool has_begun) {
  for (;; has_begun = true, ++counts.shuffles) {
    Stop stop = Stop::end;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      Fiber& fiber = fibers[*kernel.thread = warp * warp_size + nth(lane, warp_size)];
      if (lane == 0) {
        stop = resume(fiber);
      } else if (has_begun || stop != Stop::end) {
        require(resume(fiber) == stop, "all threads of a warp reach a barrier or shuffle, or none");
      } else {
        thread_body();
      }
    }
    if (stop != Stop::shuffle) return stop;
  }
}

void run(const CUkern_st& kernel, unsigned blocks, const void* argument) {
  constexpr unsigned warps = block_size / warp_size;
  is_reversed = !is_reversed;
  thread_body = [&] { kernel.function(argument); };
  for (unsigned block = 0; block < blocks; ++block) {
    *kernel.block = nth(block, blocks);
    for (bool has_begun = false;; has_begun = true, ++counts.barriers) {
      const Stop stop = run_warp(kernel, nth(0, warps), has_begun);
      for (unsigned warp = 1; warp < warps; ++warp)
        require(run_warp(kernel, nth(warp, warps), has_begun) == stop,
                "all threads of a block reach a barrier, or none");
      if (stop == Stop::end) break;
    }
  }
}

}  // namespace
}  // namespace emulator

using namespace emulator;

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  const auto held = lock();
  static auto* const all = new std::deque<CUkern_st>();
  *static_cast<void (**)()>(dlsym(library, "__syncthreads")) = barrier;
  *static_cast<decltype(&shuffle)*>(dlsym(library, "__shfl_sync")) = shuffle;
  *kernel = &all->emplace_back(CUkern_st{reinterpret_cast<void (*)(const void*)>(dlsym(library, name)),
                                         static_cast<unsigned*>(dlsym(library, "blockIdx")),
                                         static_cast<unsigned*>(dlsym(library, "threadIdx"))});
  return (*kernel)->function != nullptr ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t,
                             cudaStream_t stream) {
  require(grid.x > 0 && grid.x <= INT32_MAX && grid.y == 1 && grid.z == 1 && block.x == block_size,
          "a launch has a valid size");
  const auto* words = static_cast<const std::int64_t*>(arguments[0]);
  launch(stream, [=, argument = std::vector(words, words + engine::cuda::max_batch_bytes / 8)] {
    run(*static_cast<const CUkern_st*>(kernel), grid.x, argument.data());
  });
  return cudaSuccess;
}
