#include <algorithm>
#include <utility>

#include "core/thread_context.hpp"
#include "engine/core/error.hpp"
#include "engine/core/host.hpp"

namespace engine {
namespace {

using Clock = CancelScope::Clock;

Clock::time_point after(Clock::duration timeout) {
  const Clock::time_point now = Clock::now();
  return now + std::min(timeout, Clock::time_point::max() - now);
}

}  // namespace

CancelScope::CancelScope(std::stop_token token, Clock::time_point deadline)
    : token_(std::move(token)),
      deadline_(deadline),
      outer_(std::exchange(detail::thread_context().cancel_scope, this)) {}

CancelScope::CancelScope(Clock::duration timeout) : CancelScope(after(timeout)) {}

CancelScope::~CancelScope() { detail::thread_context().cancel_scope = outer_; }

void CancelScope::check() {
  for (const CancelScope* scope = detail::thread_context().cancel_scope; scope != nullptr;
       scope = scope->outer_) {
    if (scope->token_.stop_requested()) throw CancelledError("the run was cancelled");
    if (scope->deadline_ != Clock::time_point::max() && Clock::now() >= scope->deadline_)
      throw CancelledError("the run passed its deadline");
  }
}

}  // namespace engine
