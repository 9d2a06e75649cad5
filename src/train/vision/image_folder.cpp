#include <algorithm>

#include "core/text.hpp"
#include "engine/core/file_access.hpp"
#include "engine/core/parallel.hpp"
#include "engine/train/dataset.hpp"
#include "io/bytes.hpp"

namespace engine::train {

using namespace detail;

namespace {

namespace fs = std::filesystem;

/// In the order of their names, and without the hidden ones that file managers and archivers leave.
std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = utf8_of(entry->path().filename());
    if (!name.starts_with('.') && name != "__MACOSX") paths.push_back(entry->path());
  }
  if (error) fail<FileError>("{}: cannot list the folder: {}", utf8_of(folder), error.message());
  std::ranges::sort(paths);
  return paths;
}

bool has_extension_among(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, lower_case(utf8_of(path.extension()))) > 0;
}

bool is_image_name(const fs::path& path) {
  // These would otherwise be left out without a sign.
  if (has_extension_among(path, {".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}))
    fail<FileError>("{}: only JPEG and PNG images are read; convert it, or move it away", utf8_of(path));
  return has_extension_among(path, {".jfif", ".jpe", ".jpeg", ".jpg", ".png"});
}

bool is_folder(const fs::path& path) {
  std::error_code unknown;
  return is_directory(path, unknown);
}

/// `open` has the folders around this one, to which a link may lead back.
void add_images(const fs::path& folder, std::vector<fs::path> open, std::vector<fs::path>& files) {
  std::error_code unknown;
  if (std::ranges::any_of(open, [&](const fs::path& outer) { return equivalent(outer, folder, unknown); }))
    fail<FileError>("{}: the link leads back to a folder around it", utf8_of(folder));
  open.push_back(folder);
  for (const fs::path& path : visible_entries(folder)) {
    if (is_folder(path)) {
      add_images(path, open, files);
    } else if (is_image_name(path)) {
      files.push_back(path);
    }
  }
}

}  // namespace

Dataset Dataset::from_image_folder(const fs::path& folder, std::vector<vision::Transform> transforms) {
  std::vector<std::string> classes;
  std::vector<fs::path> files;
  std::vector<std::int64_t> labels;
  for (const fs::path& path : visible_entries(folder)) {
    if (!is_folder(path)) {
      if (is_image_name(path))
        fail<FileError>("{}: the image has no class; put it into a subfolder", utf8_of(path));
      continue;
    }
    add_images(path, {folder}, files);
    if (files.size() == labels.size())
      fail<FileError>("{}: the class has no JPEG or PNG file", utf8_of(path));
    labels.resize(files.size(), std::ssize(classes));
    classes.push_back(utf8_of(path.filename()));
  }
  if (classes.empty()) fail<FileError>("{}: the folder needs a subfolder for each class", utf8_of(folder));

  const auto rows = std::make_shared<const std::pair<decltype(files), decltype(labels)>>(std::move(files),
                                                                                         std::move(labels));
  Dataset data(std::ssize(rows->first), [rows](std::int64_t row) {
    return Tensors{vision::load_image(rows->first[row]), Tensor::scalar(rows->second[row])};
  });
  data.classes_ = std::move(classes);
  constexpr int most_threads = 8;
  return data
      .map_rows([transforms = std::move(transforms)](Tensors row, Generator& random) {
        for (const vision::Transform& transform : transforms) row[0] = transform(row[0], random);
        return row;
      })
      .prefetch(std::min(available_threads(), most_threads));
}

}  // namespace engine::train
