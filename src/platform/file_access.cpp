#include "engine/core/file_access.hpp"

#include <mutex>

#include "platform/file.hpp"

namespace engine {

using namespace detail;

namespace {

std::mutex observer_mutex;
std::function<void(const std::filesystem::path&, FileAccess)> file_observer;

}  // namespace

void detail::announce(const std::filesystem::path& path, FileAccess access) {
  std::unique_lock lock(observer_mutex);
  const auto observer = file_observer;
  lock.unlock();
  if (observer) observer(path, access);
}

void set_file_observer(std::function<void(const std::filesystem::path&, FileAccess)> observer) {
  const std::scoped_lock lock(observer_mutex);
  file_observer = std::move(observer);
}

}  // namespace engine
