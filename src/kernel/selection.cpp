#include "kernel/selection.hpp"

#include <atomic>
#include <list>
#include <mutex>

#include "core/device_driver.hpp"
#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/parallel.hpp"
#include "engine/graph/backend.hpp"
#include "engine/graph/op.hpp"

namespace engine {
namespace detail {
namespace {

constinit std::atomic<const BackendLink*> first_link = nullptr;

/// The backends of the links from `first` on.
struct Linked {
  const BackendLink* first = nullptr;
  std::vector<Backend> backends{};
};

Linked with_newer_links(const Linked& known) {
  Linked linked{first_link, known.backends};
  std::vector<Backend>& all = linked.backends;
  for (const BackendLink* link = linked.first; link != known.first; link = link->next) {
    Backend backend = link->entry();
    // Each of the program's libraries may carry its own link object.
    if (std::ranges::count(all, backend.name, &Backend::name) == 0) all.push_back(std::move(backend));
  }
  std::ranges::sort(all, [](const Backend& a, const Backend& b) {
    return std::tie(b.priority, a.name) < std::tie(a.priority, b.name);
  });
  return linked;
}

bool is_empty(const Operand& operand) { return std::ranges::count(operand.sizes, 0) > 0; }

/// An input that is copied to the kernel's device gets memory of its own size, which has no room for gaps.
void close_gaps(KernelRequest& request, std::span<const Device> homes) {
  for (std::size_t i = 0; i < homes.size(); ++i) {
    if (homes[i] == request.device) continue;
    Operand& input = request.inputs[i];
    const TensorType type{input.dtype, input.sizes};
    const Extent extent(type, input.strides);
    if (extent.low < 0 || extent.high > byte_size(type)) input.require_contiguous();
  }
}

/// A backend may have asked for layouts before it declined; those wishes are undone.
std::optional<Kernel> offer(decltype(Backend::prepare) prepare, KernelRequest& request) {
  SmallVector<Ints, 4> strides;
  for (const auto* operands : {&request.inputs, &request.outputs}) {
    for (const Operand& operand : *operands) strides.push_back(operand.strides);
  }
  if (std::optional<Kernel> kernel = prepare(request)) return kernel;
  const Ints* original = strides.begin();
  for (auto* operands : {&request.inputs, &request.outputs}) {
    for (Operand& operand : *operands) operand.strides = *original++;
  }
  return std::nullopt;
}

}  // namespace

BackendLink::BackendLink(Backend (*backend_entry)()) noexcept : entry(backend_entry), next(first_link) {
  first_link = this;
}

ExecutionOptions resolve(ExecutionOptions options) {
  if (options.threads < 0 || options.threads > max_threads) {
    fail("the thread count must be between 1 and {}, or 0 for all CPUs; got {}", max_threads,
         options.threads);
  }
  if (options.precision != DType::float32 && options.precision != DType::bfloat16)
    fail("the precision must be float32 or bfloat16, got {}", options.precision);
  if (options.threads == 0) options.threads = available_threads();

  std::vector<std::string_view> names;
  for (const Backend& backend : linked_backends()) {
    if (backend.prepare != nullptr) names.push_back(backend.name);
  }
  names.push_back(reference_backend);
  if (!options.backend.empty() && std::ranges::count(names, options.backend) == 0) {
    fail("the backend '{}' is not linked into this program; it has {}", options.backend, join(names));
  }
  return options;
}

std::span<const Backend> allowed_backends(std::string_view only) {
  const std::vector<Backend>& all = linked_backends();
  if (only.empty()) return all;
  const auto found = std::ranges::find(all, only, &Backend::name);
  return {found, found == all.end() ? found : found + 1};
}

const Backend& backend_of(Device device) {
  return *std::ranges::find(linked_backends(), device.driver()->backend, &Backend::name);
}

Decomposition preferred_parts(const Op& op, const OpCall& call, std::string_view only) {
  const std::span<const Backend> backends = allowed_backends(only);
  const auto first =
      std::ranges::find_if(backends, [](const Backend& each) { return each.prepare != nullptr; });
  return first != backends.end() && first->prefers_parts != nullptr ? first->prefers_parts(op, call)
                                                                    : nullptr;
}

std::optional<SelectedKernel> select_kernel(KernelRequest& request, std::string_view only,
                                            std::span<const Device> homes) {
  const Op& op = request.op();
  if (!op.has_effect && std::ranges::all_of(request.outputs, is_empty))
    return SelectedKernel{{}, reference_backend};

  const bool is_bounded = request.has_bounded_sizes();
  const auto takes = [&](const Backend& backend) {
    return (backend.takes_several_outputs || request.results.size() <= 1) &&
           (backend.takes_bounded_sizes || !is_bounded);
  };
  if (!request.device.is_cpu()) {
    const Backend& owner = backend_of(request.device);
    if (!takes(owner)) return std::nullopt;
    close_gaps(request, homes);
    if (std::optional<Kernel> kernel = offer(owner.prepare_on_device, request))
      return SelectedKernel{std::move(*kernel), owner.name};
    // Its parts may stay on the device.
    if (request.steps.size() > 1 || !op.reference || is_bounded) return std::nullopt;
    request.device = {};
    close_gaps(request, homes);
  }
  if (std::ranges::none_of(request.inputs, is_empty) && std::ranges::none_of(request.outputs, is_empty)) {
    request.backends = allowed_backends(only);
    for (const bool is_first_round : {true, false}) {
      for (const Backend& backend : request.backends) {
        const bool goes_first = backend.goes_first != nullptr && backend.goes_first(request);
        if (goes_first != is_first_round || backend.prepare == nullptr || !takes(backend)) continue;
        if (std::optional<Kernel> kernel = offer(backend.prepare, request))
          return SelectedKernel{std::move(*kernel), backend.name};
        // Its product alone gains more than the fusion would. Integer sums would be costly to store.
        if (goes_first && request.steps.size() > 1 && is_floating(request.inputs[0].dtype))
          return std::nullopt;
      }
    }
  }
  if (request.steps.size() > 1 || !op.reference || is_bounded) return std::nullopt;
  if (!op.reference_takes_strides) {
    for (Operand& input : request.inputs) input.require_contiguous();
  }
  return SelectedKernel{op.reference(request), reference_backend};
}

}  // namespace detail

const std::vector<Backend>& linked_backends() {
  // Never destroyed: the host may run operators from its own static destructors. Nor is an outdated list,
  // which one of its static initialisers may have got before a link was made.
  static auto* const lists = new std::list<detail::Linked>(1);
  static std::atomic<const detail::Linked*> latest = &lists->back();
  if (latest.load()->first != detail::first_link) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    latest = &lists->emplace_back(with_newer_links(*latest));
  }
  return latest.load()->backends;
}

}  // namespace engine
