// Everything that a scope sets for the calls within it. This is the library's one thread-local mode. Kernels
// never read it: they get what they need as arguments.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/call_site.hpp"

namespace engine {

class CancelScope;
struct ExecutionOptions;

namespace detail {

struct ActiveTape;
class Dependencies;
struct ParallelContext;
class PrecisionPolicy;
class Recorder;
class RunningCell;
class Stacks;
class Tape;

/// What happens to operator calls.
struct Mode {
  Recorder* recorder = nullptr;  // null if they run at once
  const ActiveTape* tapes = nullptr;
  const PrecisionPolicy* precision = nullptr;
  int differentiations = 0;  // how many of the functions that are running are being differentiated
};

/// Each pointer is to the innermost scope of its kind, or null.
struct ThreadContext {
  Mode mode;

  // Where the program is, for messages.
  SourceLine source_line;
  std::string cell_path;
  std::shared_ptr<const std::string> origin;  // of the nodes that a pass or an importer records

  // The host's scopes.
  const ExecutionOptions* eager_options = nullptr;
  const CancelScope* cancel_scope = nullptr;
  const std::filesystem::path* print_file = nullptr;
  bool defers_initialization = false;
  std::atomic<std::uint64_t>* random_state = nullptr;  // in place of the process's

  // Those of a cell's call.
  const RunningCell* running_cell = nullptr;
  const ParallelContext* parallel = nullptr;
  Dependencies* dependencies = nullptr;

  // What eager gradients keep until their backward pass.
  std::vector<std::weak_ptr<Tape>> live_tapes;
  std::weak_ptr<Stacks> eager_stacks;
};

ThreadContext& thread_context() noexcept;

/// Gives one member of this thread's context a value, until the scope ends.
template <auto member>
class ContextScope {
 public:
  using Type = std::remove_reference_t<decltype(thread_context().*member)>;

  explicit ContextScope(Type value) : outer_(std::exchange(thread_context().*member, std::move(value))) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { thread_context().*member = std::move(outer_); }

 private:
  Type outer_;
};

/// `main.cpp:12, cell 'block.conv'` for the program's innermost call, as far as it is known.
std::string call_site_text();

}  // namespace detail
}  // namespace engine
