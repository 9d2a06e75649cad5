// NVRTC, played by the host's compiler. The "machine code" is the path of a shared library, which is kept for
// the next run.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <nvrtc.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "cuda/emulator/device.hpp"

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): NVRTC's name for it
  std::map<std::string, std::string> files;
  std::string library{};
  std::string log{};
};

namespace {

std::string text_of(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

std::string prelude() { return text_of(SOURCE_FOLDER "/tests/cuda/emulator/prelude.cuh"); }

nvrtcResult give_size(const std::string& text, std::size_t* size) {
  *size = text.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult give(const std::string& text, char* to) {
  std::memcpy(to, text.c_str(), text.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int count,
                               const char* const* headers, const char* const* names) {
  *program = new _nvrtcProgram{{{"kernels.cpp", prelude() + source}}};
  for (int i = 0; i < count; ++i) (*program)->files[names[i]] = headers[i];
  return NVRTC_SUCCESS;
}

/// Its own machine code is told from NVRTC's, and from that of another prelude.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = static_cast<int>(std::hash<std::string>()(prelude()));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  if (const auto held = emulator::lock()) ++emulator::counts.compilations;
  // A GPU faults on a misaligned access, and NVRTC joins a multiplication and an addition unless told not to.
  std::string flags = "-fsanitize=alignment -fsanitize-undefined-trap-on-error";
  if (std::count(options, options + count, std::string_view("--fmad=false")) == 0)
    flags += " -O2 -mfma -ffp-contract=fast";
  std::string all = flags;
  for (const auto& [name, text] : program->files) all += text;
  const std::filesystem::path folder =
      fmt::format(BUILD_FOLDER "/tests/emulated-kernels/{:x}", std::hash<std::string>()(all));
  std::filesystem::create_directories(folder);
  program->library = folder / "kernels.so";

  const int turn = open(folder.c_str(), O_RDONLY | O_CLOEXEC);  // the ranks of a job all want the same
  flock(turn, LOCK_EX);
  if (!std::filesystem::exists(program->library)) {
    for (const auto& [name, text] : program->files) std::ofstream(folder / name) << text;
    const std::string command =
        fmt::format("cd '{}' && " HOST_COMPILER
                    " {} -std=c++17 -shared -fPIC -fvisibility-inlines-hidden -nodefaultlibs "
                    "kernels.cpp -lgcc -o new.so 2>log && mv new.so kernels.so",
                    folder.string(), flags);
    if (std::system(command.c_str()) != 0) program->log = text_of(folder / "log");
  }
  close(turn);
  return std::filesystem::exists(program->library) ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult) { return "an emulated error"; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  return give_size(program->log, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return give(program->log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  return give_size(program->library, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) { return give(program->library, code); }

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
  void* loaded = dlopen(static_cast<const char*>(code), RTLD_NOW | RTLD_LOCAL);
  *library = static_cast<cudaLibrary_t>(loaded);
  return loaded != nullptr ? cudaSuccess : cudaErrorInvalidKernelImage;
}
