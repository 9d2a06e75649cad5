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

void save_text(std::string_view text, const std::filesystem::path& path) {
  about_file(path, [&] {
    AtomicFile file(path);
    file.write(text);
    file.commit();
  });
}

void require_replaceable(const std::filesystem::path& path) {
  std::error_code missing;
  // Opening a pipe and closing it again would end its reader's input.
  if (is_regular_file(path, missing) || is_directory(path, missing))
    about_file(path, [&] { const AtomicFile trial(path); });
}

}  // namespace engine
