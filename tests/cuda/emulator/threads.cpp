// Runs a kernel's threads one after another. Where they meet at barriers, each has a stack of its own.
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

struct Fiber {
  std::jmp_buf place;
  bool is_started = false;
  bool is_at_barrier = false;
  std::array<char, 64 << 10> stack;
};

std::array<Fiber, block_size> fibers;
std::jmp_buf scheduler;
Fiber* current = nullptr;
std::function<void()> thread_body;

// swapcontext would make a system call each time.
void yield(bool is_at_barrier) {
  current->is_at_barrier = is_at_barrier;
  if (_setjmp(current->place) == 0) _longjmp(scheduler, 1);
}

void barrier() {
  require(current != nullptr, "all threads of a block reach a barrier, or none");
  yield(true);
}

void serve() {
  for (;; yield(false)) thread_body();
}

/// Returns whether it stopped at a barrier.
bool resume(Fiber& fiber) {
  current = &fiber;
  if (_setjmp(scheduler) == 0) {
    if (std::exchange(fiber.is_started, true)) _longjmp(fiber.place, 1);
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    makecontext(&start, serve, 0);
    setcontext(&start);
  }
  return std::exchange(current, nullptr)->is_at_barrier;
}

/// The order alternates, so that a race changes a result.
void run(const CUkern_st& kernel, unsigned blocks, const void* argument) {
  static bool is_reversed = false;
  is_reversed = !is_reversed;
  const auto nth = [](unsigned i, unsigned count) { return is_reversed ? count - 1 - i : i; };
  thread_body = [&] { kernel.function(argument); };
  for (unsigned block = 0; block < blocks; ++block) {
    *kernel.block = nth(block, blocks);
    bool has_barriers = false;
    for (bool goes_on = true; goes_on;) {
      *kernel.thread = nth(0, block_size);
      goes_on = resume(fibers[0]);
      has_barriers |= goes_on;
      for (unsigned i = 1; i < block_size; ++i) {
        *kernel.thread = nth(i, block_size);
        if (has_barriers) {
          require(resume(fibers[i]) == goes_on, "all threads of a block reach a barrier, or none");
        } else {
          kernel.function(argument);
        }
      }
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
  *kernel = &all->emplace_back(CUkern_st{reinterpret_cast<void (*)(const void*)>(dlsym(library, name)),
                                         static_cast<unsigned*>(dlsym(library, "blockIdx")),
                                         static_cast<unsigned*>(dlsym(library, "threadIdx"))});
  return (*kernel)->function != nullptr ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t,
                             cudaStream_t stream) {
  require(grid.x > 0 && grid.x <= INT32_MAX && block.x == block_size, "a launch has a valid size");
  const auto* words = static_cast<const std::int64_t*>(arguments[0]);
  launch(stream, [=, argument = std::vector(words, words + engine::cuda::max_batch_bytes / 8)] {
    run(*static_cast<const CUkern_st*>(kernel), grid.x, argument.data());
  });
  return cudaSuccess;
}
