#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/core/compiler.hpp"
#include "engine/graph/kernel.hpp"

namespace engine {

struct OpCall;

namespace detail {
class Transport;
struct Ir;
using Decomposition = Tensors (*)(const Tensors&, const Attributes&);
}  // namespace detail

/// A library of kernels. A program gets one by linking it; see ENGINE_LINK_BACKEND.
struct Backend {
  std::string name;  ///< What `ExecutionOptions::backend` selects it by.
  std::string description;
  /// The linked backend with the highest priority that accepts a request gets it.
  int priority = 0;
  /// Returns a kernel that computes all the steps of the request, or nothing to decline. No operand is empty.
  std::optional<Kernel> (*prepare)(KernelRequest& request) = nullptr;
  /// Whether the backend is also offered groups with several outputs; see `KernelRequest::results`.
  bool takes_several_outputs = false;
  /// Whether the backend is also offered operands with bounded axes; see `Operand::bounded`.
  bool takes_bounded_sizes = false;

  /// @name For the library's own backends
  /// These members may change.
  ///@{

  /// Replaces patterns in a simplified graph by the backend's own operators, which have a decomposition. A
  /// device's backend gets the graphs for its devices, and the others those for the CPU.
  void (*fuse)(detail::Ir& graph) = nullptr;
  /// Other operators that give the results of this call, if the backend runs those faster; otherwise null.
  detail::Decomposition (*prefers_parts)(const Op& op, const OpCall& call) = nullptr;
  /// Whether the backend is offered this request before those of a higher priority.
  bool (*goes_first)(const KernelRequest& request) = nullptr;
  /// Whether its products of bfloat16 are faster on this CPU than those of float32.
  bool prefers_bfloat16 = false;
  /// Joins this process to the others of its job, if it has any. It is called once, and the result must stay
  /// valid.
  detail::Transport* (*connect)() = nullptr;
  /// Gives the device of this number, or this process's own, and the same object for it each time. Throws
  /// RuntimeError if the machine has none.
  detail::DeviceDriver& (*open_device)(std::optional<int> number) = nullptr;
  /// As `prepare`, for the requests on the backend's devices. Their operands may be empty. The size of a
  /// bounded axis is an int64 in the device's memory, at `KernelArgs::inputs[size_index]`.
  std::optional<Kernel> (*prepare_on_device)(KernelRequest& request) = nullptr;
  ///@}
};

/// The backends on the program's link line, by falling priority.
const std::vector<Backend>& linked_backends();

namespace detail {

struct BackendLink {
  explicit BackendLink(Backend (*backend_entry)()) noexcept;

  Backend (*entry)();
  const BackendLink* next;
};

}  // namespace detail
}  // namespace engine

/// The whole content of a backend's link object, which the build compiles into each program that names the
/// backend. It refers to `Backend entry()`, so no linker drops the library; that function is called when
/// the registry is first used. With GCC or Clang, and except on macOS, this comes before the program's own
/// static initialisers.
#define ENGINE_LINK_BACKEND(entry) \
  ::engine::Backend entry();       \
  ENGINE_INITIALIZED_FIRST static const ::engine::detail::BackendLink entry##_link(entry)
