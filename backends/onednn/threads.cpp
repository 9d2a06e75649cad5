#include "onednn/threads.hpp"

#include <mutex>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/host.hpp"
#include "platform/process.hpp"

// Declared here because Clang's tools cannot read GCC's omp.h.
extern "C" {
int omp_get_dynamic();
int omp_get_max_active_levels();
int omp_get_max_threads();
int omp_get_thread_limit();
int omp_in_parallel();
void omp_set_dynamic(int);
void omp_set_num_threads(int);
}

namespace engine::onednn {

using namespace detail;

namespace {

/// After a fork, GCC's OpenMP waits for the parent's threads.
int threads_on_offer() {
  const bool is_alone = fork_count() > 0 || omp_in_parallel() != 0 || omp_get_max_active_levels() == 0;
  return is_alone ? 1 : omp_get_thread_limit();
}

class OpenMpPool : public ThreadPool {
 public:
  int size() const override { return threads_on_offer(); }
  void run(int count, const std::function<void(int)>& work) override {
#pragma omp parallel for schedule(static) num_threads(std::min(count, size()))
    for (int i = 0; i < count; ++i) work(i);
  }
};

struct SerialKernel {
  void run(const KernelArgs& args) {
    std::call_once(is_prepared, [this] {
      request.threads = 1;
      kernel = prepare(request);
    });
    if (!kernel) fail<RuntimeError>("oneDNN has no {} for one thread", request.op().name);
    const std::shared_ptr<void> scratch = allocate(kernel->scratch_bytes);
    kernel->run({args.inputs, args.outputs, scratch.get()});
  }

  KernelRequest request;
  std::optional<Kernel> (*prepare)(KernelRequest&);
  std::optional<Kernel> kernel{};
  std::once_flag is_prepared{};
};

}  // namespace

ThreadCount::ThreadCount(int threads)
    : outer_threads_(omp_get_max_threads()), outer_dynamic_(omp_get_dynamic()) {
  omp_set_num_threads(threads);
  omp_set_dynamic(0);
}

ThreadCount::~ThreadCount() {
  omp_set_num_threads(outer_threads_);
  omp_set_dynamic(outer_dynamic_);
}

std::optional<Kernel> for_any_caller(KernelRequest& request,
                                     std::optional<Kernel> (*prepare)(KernelRequest&)) {
  const int threads = std::min(request.threads, threads_on_offer());
  const int wanted = std::exchange(request.threads, threads);
  std::optional<Kernel> kernel = prepare(request);
  if (kernel && threads > 1) {
    kernel->run =
        [threads, parallel = std::move(kernel->run),
         serial = std::shared_ptr<SerialKernel>(new SerialKernel{request, prepare})](const KernelArgs& args) {
          if (threads > threads_on_offer()) return serial->run(args);
          parallel(args);
          static auto* const pool = new OpenMpPool();
          prefer_awake_pool(*pool);
        };
  }
  request.threads = wanted;
  return kernel;
}

}  // namespace engine::onednn
