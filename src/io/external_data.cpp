#include "io/external_data.hpp"

#include "core/tensor_detail.hpp"
#include "io/bytes.hpp"

namespace engine::detail {

namespace fs = std::filesystem;

fs::path locate_external_file(const fs::path& model, std::string_view location) {
  const auto is_inside = [](const fs::path& relative) {
    return !relative.empty() && !relative.has_root_path() && *relative.begin() != "..";
  };
  const fs::path relative = path_from_utf8(location).lexically_normal();
  if (!is_inside(relative) || location.find('\0') != std::string_view::npos) {
    fail<FileError>("the external data '{}' is not inside the model's folder", location);
  }
  std::error_code error;
  const fs::path folder = fs::absolute(model, error).parent_path();
  fs::path file = with_links_resolved(folder / relative, error);
  if (!error && !exists(file, error) && !error) error = make_error_code(std::errc::no_such_file_or_directory);
  if (error)
    fail<FileError>("cannot open the external data '{}' beside the model: {}", location, error.message());
  if (!is_inside(file.lexically_relative(with_links_resolved(folder, error))) &&
      file.parent_path() != with_links_resolved(model, error).parent_path()) {
    fail<FileError>("the external data '{}' is a link that leads out of the model's folder", location);
  }
  return file;
}

void save_with_external_data(const fs::path& path, const Tensors& data,
                             const std::function<std::string(const std::string& location)>& encode_model) {
  const fs::path data_path = fs::path(path) += ".data";
  std::error_code ignored;
  // Through a link, readers would look for the data in another folder or share it with another model.
  for (const fs::path& part : {path, data_path}) {
    if (const fs::file_status status = symlink_status(part, ignored);
        exists(status) && !is_regular_file(status))
      fail<FileError>("a model this large is saved as two regular files, and '{}' is not one", utf8_of(part));
  }
  AtomicFile model(path);
  AtomicFile data_file(data_path);
  for (const Tensor& tensor : data) data_file.write(bytes_of(dense_on_cpu(tensor)));
  if (!exists(data_path, ignored)) {
    model.write(encode_model(utf8_of(data_path.filename())));
    data_file.commit();
    return model.commit();
  }
  // Two renames cannot be one, so while the data is replaced the new model reads it by a second name.
  const fs::path interim = data_file.link_beside();
  try {
    model.write(encode_model(utf8_of(interim.filename())));
  } catch (...) {
    remove(interim, ignored);
    throw;
  }
  model.commit();
  data_file.commit();
  save_text(encode_model(utf8_of(data_path.filename())), path);
  remove(interim, ignored);
}

}  // namespace engine::detail
