#include <algorithm>
#include <utility>

#include "core/host.hpp"
#include "engine/core/error.hpp"

namespace engine {
namespace {

using Clock = CancelScope::Clock;

thread_local const CancelScope* innermost = nullptr;

Clock::time_point after(Clock::duration timeout) {
  const Clock::time_point now = Clock::now();
  return now + std::min(timeout, Clock::time_point::max() - now);
}

}  // namespace

bool detail::can_be_cancelled() { return innermost != nullptr; }

CancelScope::CancelScope(std::stop_token token, Clock::time_point deadline)
    : token_(std::move(token)), deadline_(deadline), outer_(std::exchange(innermost, this)) {}

CancelScope::CancelScope(Clock::duration timeout) : CancelScope(after(timeout)) {}

CancelScope::~CancelScope() { innermost = outer_; }

void CancelScope::check() {
  for (const CancelScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->token_.stop_requested()) throw CancelledError("the run was cancelled");
    if (scope->deadline_ != Clock::time_point::max() && Clock::now() >= scope->deadline_)
      throw CancelledError("the run passed its deadline");
  }
}

}  // namespace engine
