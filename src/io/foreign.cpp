// Files that people take for models, known by their first bytes.
#include "io/formats.hpp"

namespace engine::detail {
namespace {

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view meaning;
};

constexpr std::string_view pickle =
    "a Python pickle, as older PyTorch and scikit-learn save; export the model to ONNX";
constexpr std::string_view web_page = "a web page, not a model; download the file that the page links to";
constexpr Signature signatures[] = {
    {4, "ORTM", "in ONNX Runtime's own .ort format; load the .onnx file that it was made from"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX, as tf2onnx does"},
    {4, "ET12", "an ExecuTorch program; export the PyTorch model to ONNX instead"},
    {0, "GGUF",
     "a GGUF file, which holds no graph; run it with 'enginectl generate', or as a text::LanguageModel"},
    {0, "PK\x03\x04",
     "a zip archive, as .pt, .keras and .npz files are; unpack the model, or export it to ONNX"},
    {0, "\x89HDF", "an HDF5 file, as Keras saves; convert the model to ONNX, as tf2onnx does"},
    {0, "\x93NUMPY", "a NumPy array, not a model"},
    {0, "\x1f\x8b\x08", "compressed with gzip; unpack it first"},
    {0, "\x80\x02", pickle},
    {0, "\x80\x03", pickle},
    {0, "\x80\x04\x95", pickle},
    {0, "\x80\x05\x95", pickle},
    {0, "version https://git-lfs", "a Git LFS pointer, not the model itself; fetch that with 'git lfs pull'"},
    {0, "<!DOCTYPE html", web_page},
    {0, "<!doctype html", web_page},
    {0, "<html", web_page},
    {0, "<?xml", "XML, as OpenVINO's models are; load the ONNX file that it was made from"},
};

}  // namespace

std::optional<std::string_view> foreign_format(const std::filesystem::path& path) {
  if (std::error_code missing; !is_regular_file(path, missing)) return std::nullopt;
  const SharedBytes start = read_bytes(InputFile(path), 64);
  // A safetensors file starts with any number, and then its header.
  if (start.bytes.size() > 8 && start.bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5))
    return std::nullopt;
  for (const auto& [offset, bytes, meaning] : signatures) {
    if (start.bytes.substr(std::min(offset, start.bytes.size())).starts_with(bytes)) return meaning;
  }
  return std::nullopt;
}

}  // namespace engine::detail
