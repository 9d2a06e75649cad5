#include "io/external_data.hpp"

#include "core/fail.hpp"

namespace engine::detail {

namespace fs = std::filesystem;

fs::path locate_external_file(const fs::path& model, std::string_view location) {
  const auto is_inside = [](const fs::path& relative) {
    return !relative.empty() && relative.is_relative() && *relative.begin() != "..";
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (!is_inside(relative) || location.find('\0') != std::string_view::npos) {
    fail<FileError>("the external data '{}' is not inside the model's folder", location);
  }
  std::error_code error;
  const fs::path folder = fs::absolute(model, error).parent_path();
  fs::path file = fs::canonical(folder / relative, error);
  if (error)
    fail<FileError>("cannot open the external data '{}' beside the model: {}", location, error.message());
  if (!is_inside(file.lexically_relative(fs::canonical(folder, error))) &&
      file.parent_path() != fs::canonical(model, error).parent_path()) {
    fail<FileError>("the external data '{}' is a link that leads out of the model's folder", location);
  }
  return file;
}

}  // namespace engine::detail
