// A name is any bytes here, and is passed on as it is.
#include "engine/core/file_access.hpp"

namespace engine {

std::string utf8_of(const std::filesystem::path& path) { return path.native(); }

std::filesystem::path path_from_utf8(std::string_view text) { return text; }

}  // namespace engine
