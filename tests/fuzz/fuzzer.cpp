// libFuzzer's entry point. The extension of the scratch file that ENGINE_FUZZ_FILE names chooses the reader.
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "exercise.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t count) {
  static const std::filesystem::path pattern = std::getenv("ENGINE_FUZZ_FILE");
  static const auto file = pattern.parent_path() / (std::to_string(getpid()) + pattern.filename().string());
  std::ofstream(file, std::ios::binary).write(bytes, static_cast<std::streamsize>(count));
  exercise(file);
  std::filesystem::remove(file);
  return 0;
}
