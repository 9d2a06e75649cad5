// JPEG by libjpeg and PNG by libpng. Both report errors by a long jump, so the functions that call them hold
// nothing that has a destructor.
#include <csetjmp>
#include <cstdio>

#include <jpeglib.h>
// After jpeglib.h, which configures it.
#include <jerror.h>
#include <png.h>

#include "core/scope_exit.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "engine/train/vision.hpp"
#include "io/bytes.hpp"
#include "trace/mode.hpp"

namespace engine::vision {

using namespace detail;

namespace {

/// [height, width, channels]
Tensor room_for(std::int64_t height, std::int64_t width, std::int64_t channels) {
  if (height * width > max_pixels)
    fail<FileError>("the image has {} by {} pixels, and the limit is {} in all", width, height, max_pixels);
  return Tensor::empty({height, width, channels}, DType::uint8);
}

/// The tag 0x112 of Exif's first directory, from 1 to 8; 1 if there is none.
int exif_orientation(std::string_view segment) {
  if (!segment.starts_with(std::string_view("Exif\0\0", 6))) return 1;
  const std::string_view tiff = segment.substr(6);
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i)
      value = value << 8 | static_cast<std::uint8_t>(tiff[at + (tiff[0] == 'I' ? bytes - 1 - i : i)]);
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t entry = 0; entry < number(directory, 2); ++entry) {
    const std::size_t at = directory + 2 + 12 * entry;
    if (number(at, 2) == 0x112 && number(at + 8, 2) - 1 < 8) return static_cast<int>(number(at + 8, 2));
  }
  return 1;
}

Tensor upright(Tensor pixels, int orientation) {
  if (orientation > 4) pixels = swap_axes(pixels, 0, 1);
  if (orientation % 4 == 3 || orientation % 4 == 0) pixels = flip(pixels, 0);
  return orientation % 4 >= 2 ? flip(pixels, 1) : pixels;
}

class Jpeg {
 public:
  Tensor decode(std::string_view bytes) {
    const ScopeExit destroy([this] { jpeg_destroy_decompress(&state_); });
    if (!read(bytes)) fail<FileError>("the JPEG file is damaged: {}", message_.data());
    if (pixels_.dim(2) == 4) {  // Adobe stores the inks inverted
      const Tensor inks = cast(pixels_, DType::float32);
      pixels_ = cast(round(slice(inks, 2, 0, 3) * slice(inks, 2, 3) / 255), DType::uint8);
    }
    return upright(pixels_, orientation_);
  }

 private:
  static constexpr int max_scans = 500;  // each takes a pass over the whole image

  [[noreturn]] static void give_up(j_common_ptr state) {
    auto& self = *static_cast<Jpeg*>(state->client_data);
    state->err->format_message(state, self.message_.data());
    std::longjmp(self.exit_, 1);
  }

  /// After these warnings libjpeg would make pixels up. The others are about harmless oddities.
  static void note(j_common_ptr state, int level) {
    const int code = state->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
      give_up(state);
  }

  static void count_scans(j_common_ptr state) {
    auto& self = *static_cast<Jpeg*>(state->client_data);
    if (self.state_.input_scan_number <= max_scans) return;
    fmt::format_to(self.message_.data(), "it has over {} scans", max_scans);
    std::longjmp(self.exit_, 1);
  }

  bool read(std::string_view bytes) {
    state_.err = jpeg_std_error(&errors_);
    errors_.error_exit = give_up;
    errors_.emit_message = note;
    state_.client_data = this;
    if (setjmp(exit_) != 0) return false;
    jpeg_create_decompress(&state_);
    progress_.progress_monitor = count_scans;
    state_.progress = &progress_;
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&state_, TRUE);
    for (const jpeg_marker_struct* each = state_.marker_list; each != nullptr && orientation_ == 1;
         each = each->next)
      orientation_ = exif_orientation({reinterpret_cast<const char*>(each->data), each->data_length});
    const std::int64_t channels = state_.num_components == 4 ? 4 : 3;
    state_.out_color_space = channels == 4 ? JCS_CMYK : JCS_RGB;
    pixels_ = room_for(state_.image_height, state_.image_width, channels);
    jpeg_start_decompress(&state_);
    while (state_.output_scanline < state_.output_height) {
      JSAMPROW row =
          static_cast<JSAMPROW>(pixels_.data()) + channels * state_.output_scanline * state_.output_width;
      jpeg_read_scanlines(&state_, &row, 1);
    }
    return true;
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf exit_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  Tensor pixels_;
  int orientation_ = 1;
};

/// It gives the stored values, whatever gamma the file names, as the libraries that models are trained with
/// do.
class Png {
 public:
  Tensor decode(std::string_view bytes) {
    rest_ = bytes;
    state_ =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up, [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(state_);
    const ScopeExit destroy([this] { png_destroy_read_struct(&state_, &info_, nullptr); });
    if (info_ == nullptr) throw std::bad_alloc();
    if (!read()) fail<FileError>("the PNG file is damaged: {}", message_.data());
    return pixels_;
  }

 private:
  static void give_up(png_structp state, png_const_charp text) {
    auto& message = static_cast<Png*>(png_get_error_ptr(state))->message_;
    std::string_view(text).copy(message.data(), message.size() - 1);
    png_longjmp(state, 1);
  }

  static void take(png_structp state, png_bytep into, std::size_t count) {
    std::string_view& rest = static_cast<Png*>(png_get_io_ptr(state))->rest_;
    if (rest.size() < count) png_error(state, "it is cut short");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), count));
  }

  bool read() {
    if (setjmp(png_jmpbuf(state_)) != 0) return false;
    png_set_read_fn(state_, this, take);
    png_read_info(state_, info_);
    png_set_expand(state_);
    png_set_scale_16(state_);
    png_set_strip_alpha(state_);
    png_set_gray_to_rgb(state_);
    const int passes = png_set_interlace_handling(state_);
    const std::int64_t height = png_get_image_height(state_, info_);
    const std::int64_t width = png_get_image_width(state_, info_);
    pixels_ = room_for(height, width, 3);
    png_read_update_info(state_, info_);
    for (std::int64_t row = 0; row < passes * height; ++row)
      png_read_row(state_, static_cast<png_bytep>(pixels_.data()) + row % height * width * 3, nullptr);
    return true;
  }

  png_structp state_ = nullptr;
  png_infop info_ = nullptr;
  std::string_view rest_;
  std::array<char, 200> message_{};
  Tensor pixels_;
};

}  // namespace

Tensor load_image(const std::filesystem::path& path) {
  const ModeScope eager({});
  return about_file(path, [&] {
    const SharedBytes file = read_bytes(InputFile(path));
    // By the content, since collections hold PNG files that are named as JPEG.
    const bool is_png = file.bytes.starts_with("\x89PNG");
    if (!is_png && !file.bytes.starts_with("\xff\xd8"))
      fail<FileError>("this is neither a JPEG nor a PNG file");
    return move_axis(is_png ? Png().decode(file.bytes) : Jpeg().decode(file.bytes), 2, 0).contiguous();
  });
}

}  // namespace engine::vision
