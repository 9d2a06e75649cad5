#include <cstdio>
#include <memory>
#include <mutex>
#include <string>

#include "core/log.hpp"
#include "engine/core/error.hpp"

namespace engine {
namespace {

using Sink = std::function<void(std::string_view)>;

struct Log {
  std::mutex mutex;
  std::shared_ptr<const Sink> sink;
};

Log& the_log() {
  static auto* const log = new Log();  // never destroyed: the host may print from its static destructors
  return *log;
}

}  // namespace

void set_log_sink(Sink sink) {
  auto shared = sink ? std::make_shared<const Sink>(std::move(sink)) : nullptr;
  const std::scoped_lock lock(the_log().mutex);
  the_log().sink.swap(shared);
}

void detail::log_line(std::string_view line) {
  std::unique_lock lock(the_log().mutex);
  const std::shared_ptr<const Sink> sink = the_log().sink;
  lock.unlock();
  if (sink) return (*sink)(line);
  const std::string text = std::string(line) + '\n';
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw FileError("cannot write to standard output");
}

}  // namespace engine
