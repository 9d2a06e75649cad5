// What linux/ has, for the other systems.
#include <algorithm>
#include <thread>

#include "platform/mapping.hpp"
#include "platform/process.hpp"

namespace engine::detail {

std::shared_ptr<void> map_copy(const SystemFile& /*file*/, std::int64_t /*size*/) { return nullptr; }
std::shared_ptr<void> map_copy(std::string_view /*bytes*/) { return nullptr; }
std::shared_ptr<void> map_temporary_file(std::size_t /*size*/) { return nullptr; }
void release_mapped_pages(std::string_view /*bytes*/) {}

int process_cpus() {
  static const int count = std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  return count;
}

void run_on_process_cpus() {}

std::optional<int> cpu_quota(const std::filesystem::path& /*root*/) { return std::nullopt; }

}  // namespace engine::detail
