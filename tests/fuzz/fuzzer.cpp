// libFuzzer's entry points. The extension of the scratch file that ENGINE_FUZZ_FILE names chooses the reader.
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "exercise.hpp"
#include "mutator.hpp"

namespace {

const std::filesystem::path& scratch_file() {
  static const std::filesystem::path pattern = std::getenv("ENGINE_FUZZ_FILE");
  static const auto file = pattern.parent_path() / (std::to_string(getpid()) + pattern.filename().string());
  return file;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t count) {
  std::ofstream(scratch_file(), std::ios::binary).write(bytes, static_cast<std::streamsize>(count));
  exercise(scratch_file());
  std::filesystem::remove(scratch_file());
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* bytes, std::size_t count, std::size_t capacity,
                                               unsigned seed) {
  const std::string file(bytes, count);
  const std::string format = scratch_file().extension();
  Mutator mutator(seed);
  const auto mutated = [&] {
    if (seed % 4 == 0) return mutator.bytes(file);
    if (format == ".json" || format == ".tokenizer") return mutator.json(file);
    if (format == ".safetensors") return mutator.safetensors(file);
    if (format == ".onnx" || format == ".mindir" || format == ".ckpt") return mutator.protobuf(file);
    return mutator.bytes(file);
  };
  return mutated().copy(bytes, capacity);
}
