#include "io/external_data.hpp"

#include "core/tensor_detail.hpp"
#include "io/bytes.hpp"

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

void save_with_external_data(const fs::path& path, const Tensors& data,
                             const std::function<std::string(const std::string& location)>& encode_model) {
  const fs::path data_path = path.string() + ".data";
  std::error_code ignored;
  // Through a link, readers would look for the data in another folder or share it with another model.
  for (const fs::path& part : {path, data_path}) {
    if (const fs::file_status status = symlink_status(part, ignored);
        exists(status) && !is_regular_file(status))
      fail<FileError>("a model this large is saved as two regular files, and '{}' is not one", part.string());
  }
  AtomicFile model(path);
  AtomicFile data_file(data_path);
  for (const Tensor& tensor : data) data_file.write(bytes_of(dense_on_cpu(tensor)));
  if (!exists(data_path, ignored)) {
    model.write(encode_model(data_path.filename().string()));
    data_file.commit();
    return model.commit();
  }
  // Two renames cannot be one, so while the data is replaced the new model reads it by a second name.
  const fs::path interim = data_file.link_beside();
  try {
    model.write(encode_model(interim.filename().string()));
  } catch (...) {
    remove(interim, ignored);
    throw;
  }
  model.commit();
  data_file.commit();
  save_text(encode_model(data_path.filename().string()), path);
  remove(interim, ignored);
}

}  // namespace engine::detail
