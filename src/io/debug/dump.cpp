// tensordump and ensure: effects that look at a tensor and return nothing.
#include <atomic>

#include "engine/ops/collectives.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "io/numpy/npy.hpp"
#include "ops/families.hpp"

namespace engine {
namespace detail {
namespace {

std::atomic<std::int64_t> next_dump_id{0};
std::atomic<std::int64_t> dump_step{0};

std::string replaced(std::string text, std::string_view pattern, std::string_view replacement) {
  for (std::size_t at = 0; (at = text.find(pattern, at)) != std::string::npos; at += replacement.size()) {
    text.replace(at, pattern.size(), replacement);
  }
  return text;
}

DTypes check_dump(const OpCall& call) {
  const auto& name = call.attribute(attr::file_name);
  const auto& mode = call.attribute(attr::mode);
  if (name.empty()) fail("the file name cannot be empty");
  if (name.find('\0') != std::string::npos) fail("the file name cannot contain a null character");
  if (mode == "all") fail("the mode 'all' is no longer supported; dump once with 'in' and once with 'out'");

  if (mode != "in" && mode != "out") fail("the mode must be 'in' or 'out', got '{}'", mode);
  return {};
}

/// A model from a file may name any path, so it gets only those below the folder that its caller gave.
std::filesystem::path path_below(const std::filesystem::path& folder, const std::filesystem::path& name) {
  if (folder.empty()) {
    fail<FileError>(
        "a loaded model writes only below a folder that you give it, as LoadOptions::dump_folder or "
        "--dump-folder");
  }
  std::error_code error;
  const std::filesystem::path base = with_links_resolved(folder, error);
  // The second pass follows the links that the first one reaches only by dropping a "missing/..".
  std::filesystem::path path = with_links_resolved(with_links_resolved(base / name, error), error);
  const std::filesystem::path relative = path.lexically_relative(base);
  if (relative.empty() || *relative.begin() == ".." || is_symlink(path, error))
    fail<FileError>("a loaded model may write only below '{}'", utf8_of(folder));
  return path;
}

Kernel dump_kernel(KernelRequest& request) {
  if (request.attribute(attr::mode) == "in")
    fail("the mode 'in' needs a sharded graph; any other has only 'out'");
  std::string stem = request.attribute(attr::file_name);
  if (stem.find("{rank}") != std::string::npos)
    stem = replaced(stem, "{rank}", fmt::format("rank{}", dist::rank()));
  if (stem.ends_with(".npy")) stem.resize(stem.size() - 4);
  return {[stem, input = request.inputs[0], is_confined = request.attribute(attr::confined),
           folder = path_from_utf8(request.attribute(attr::folder))](const KernelArgs& args) {
    const std::filesystem::path name = path_from_utf8(
        fmt::format("{}_{}_{}.npy", replaced(stem, "{step}", fmt::format("step{}", dump_step.load())),
                    input.dtype, next_dump_id++));
    about_file(name, [&] {
      write_npy(is_confined ? path_below(folder, name) : name,
                Tensor::wrap(args.inputs[0], input.dtype, input.sizes));
    });
  }};
}

Kernel ensure_kernel(KernelRequest& request) {
  return {[count = request.inputs[0].count(),
           message = request.attribute(attr::message)](const KernelArgs& args) {
    if (std::count(args.input<bool>(0), args.input<bool>(0) + count, false) > 0) throw RuntimeError(message);
  }};
}

}  // namespace

Ops dump_ops() {
  const auto no_shapes = [](const OpCall&) { return Shapes(); };
  return {
      {.name = "tensordump",
       .summary = "writes x to a numbered .npy file",
       .attributes = {required(attr::file_name), defaulted(attr::mode, "out"),
                      defaulted(attr::confined, false), defaulted(attr::folder, std::string())},
       .has_effect = true,
       .dtypes = check_dump,
       .shapes = no_shapes,
       .reference = dump_kernel},
      {.name = "ensure",
       .summary = "fails the run unless every element is true",
       .attributes = {required(attr::message)},
       .has_effect = true,
       .dtypes =
           [](const OpCall& call) {
             common_dtype(call.inputs, Accepts::booleans);
             return DTypes();
           },
       .shapes = no_shapes,
       .reference = ensure_kernel},
  };
}

}  // namespace detail

using namespace detail;

void tensordump(const std::string& file_name, const Tensor& tensor, const std::string& mode) {
  engine::apply(builtin(op::tensordump), {&tensor, 1}, {attr::file_name(file_name), attr::mode(mode)});
}

void set_dump_step(std::int64_t step) { dump_step = step; }

void ensure(const Tensor& condition, const std::string& message) {
  engine::apply(builtin(op::ensure), Tensors{cast(condition, DType::boolean)}, {attr::message(message)});
}

}  // namespace engine
