#include "core/fail.hpp"
#include "engine/core/file_access.hpp"
#include "engine/train/vision.hpp"

engine::Tensor engine::vision::load_image(const std::filesystem::path& path) {
  detail::fail<UnsupportedError>(
      "{}: the library was built without libjpeg and libpng; see its option `images`", utf8_of(path));
}
