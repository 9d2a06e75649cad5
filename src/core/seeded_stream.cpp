#include "core/seeded_stream.hpp"

#include "core/random.hpp"

namespace engine::detail {
namespace {

thread_local SeededStream* current = nullptr;
SeededStream of_eager_calls;

}  // namespace

SeededStream::Scope::Scope(SeededStream& stream) : outer_(current) {
  if (current == nullptr) current = &stream;
}

SeededStream::Scope::~Scope() { current = outer_; }

std::uint64_t SeededStream::reserve(std::int64_t seed, std::int64_t count) {
  if (seed < 0) return random_state().fetch_add(skip_ahead(0, count));
  SeededStream& stream = current != nullptr ? *current : of_eager_calls;
  return skip_ahead(derive_seed(seed), stream.drawn_.fetch_add(count));
}

}  // namespace engine::detail
