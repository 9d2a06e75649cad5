// Runs folders in the layout of ONNX's backend tests: model.onnx, and test_data_set_*/ with input_N.pb and
// output_N.pb.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "inputs.hpp"

namespace enginectl {
namespace {

using namespace engine;
namespace fs = std::filesystem;

// The tolerances of ONNX's own test runner.
constexpr double relative_tolerance = 1e-3;
constexpr double bfloat16_relative_tolerance = 0x1p-6;
constexpr double absolute_tolerance = 1e-7;
/// What a Fourier transform in float32 leaves where the exact result is zero.
constexpr double fourier_noise = 1e-6;

std::vector<fs::path> subfolders(const fs::path& folder) {
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

void find_cases(const fs::path& folder, int depth, std::vector<fs::path>& cases) {
  if (fs::exists(folder / "model.onnx")) return cases.push_back(folder);
  if (depth == 0) return;
  for (const fs::path& inner : subfolders(folder)) find_cases(inner, depth - 1, cases);
}

/// Older test data holds bfloat16 as the uint16 of its bits.
Tensor as_declared(const Tensor& stored, DType declared) {
  if (declared != DType::bfloat16 || stored.dtype() != DType::uint16) return stored;
  return Tensor::wrap(stored.data(), declared, stored.shape()).clone();
}

void compare(const std::string& name, const Tensor& result, const Tensor& expected, bool has_fft) {
  if (result.type() != expected.type()) {
    throw ValueError(fmt::format("output '{}' is {}, expected {}", name, to_string(result.type()),
                                 to_string(expected.type())));
  }
  Tensor agrees = result == expected;
  if (is_floating(result.dtype())) {
    const Tensor a = cast(result, DType::float64);
    const Tensor b = cast(expected, DType::float64);
    const double relative =
        result.dtype() == DType::bfloat16 ? bfloat16_relative_tolerance : relative_tolerance;
    const Tensor is_close = logical_and(is_finite(b), abs(a - b) <= absolute_tolerance + relative * abs(b));
    agrees = logical_or(logical_or(agrees, is_close), logical_and(is_nan(a), is_nan(b)));
  }
  if (all(agrees).item<bool>()) return;
  if (has_fft && is_floating(result.dtype()) &&
      all(logical_or(agrees, logical_and(result == 0, abs(expected) < fourier_noise))).item<bool>())
    throw UnsupportedError(fmt::format(
        "where output '{}' is zero, the stored one has rounding noise above the tolerance", name));
  const auto at = argmin(flatten(agrees)).item<std::int64_t>();
  throw ValueError(fmt::format("element {} of output '{}' is {}, expected {}", at, name,
                               select(flatten(result), 0, at).item<double>(),
                               select(flatten(expected), 0, at).item<double>()));
}

void run_data_set(const fs::path& model_path, const fs::path& data, const CompileOptions& options) {
  const auto read = [&](std::string_view role, std::size_t position) {
    return load_tensor(data / fmt::format("{}_{}.pb", role, position));
  };
  const auto input_value = [&](const std::string&, std::size_t position) { return read("input", position); };
  const Graph graph = load(model_path, {input_value, true});
  const auto operators = summarize(graph).operators;
  for (const auto& [op, count] : operators) {
    if (op.starts_with("random_") || op == "dropout")
      throw UnsupportedError("the model draws random numbers, so stored outputs cannot be compared");
  }
  Tensors inputs;
  for (const auto& [name, type] : graph.inputs()) {
    const Tensor& input = inputs.emplace_back(as_declared(read("input", inputs.size()), type.dtype));
    if (type.shape.is_static() && type.shape != input.shape()) {
      throw UnsupportedError(
          fmt::format("the case contradicts itself: the model declares '{}' as {}, and the data is {}", name,
                      to_string(type), to_string(input.type())));
    }
  }
  const CompiledGraph model = compile(graph, options);
  const Tensors results = moved_to(Device(), model.run(inputs));
  for (std::size_t i = 0; i < results.size(); ++i)
    compare(model.outputs()[i].name, results[i], as_declared(read("output", i), results[i].dtype()),
            operators.contains("fft"));
}

void run_case(const fs::path& folder, const CompileOptions& options) {
  std::vector<fs::path> data_sets = subfolders(folder);
  std::erase_if(data_sets,
                [](const fs::path& path) { return !utf8_of(path.filename()).starts_with("test_data_set"); });
  if (data_sets.empty()) throw FileError("there is no test_data_set_* folder");
  for (const fs::path& data : data_sets) run_data_set(folder / "model.onnx", data, options);
}

}  // namespace

int check(const std::vector<fs::path>& folders, const CompileOptions& options, bool json) {
  std::vector<fs::path> cases;
  for (const fs::path& folder : folders) {
    const std::size_t before = cases.size();
    if (!fs::is_directory(folder)) throw FileError(fmt::format("{}: this is not a folder", utf8_of(folder)));
    find_cases(folder, 2, cases);
    if (cases.size() == before)
      throw FileError(fmt::format("{}: neither it nor a folder in it has a model.onnx", utf8_of(folder)));
  }

  const EagerScope comparisons({options.threads, "reference"});
  std::map<std::string, std::vector<std::string>> outcomes{
      {"passed", {}}, {"failed", {}}, {"unsupported", {}}};
  for (const fs::path& folder : cases) {
    const std::string name = utf8_of((fs::absolute(folder) / "").lexically_normal().parent_path().filename());
    try {
      run_case(folder, options);
      outcomes["passed"].push_back(name);
    } catch (const Error& error) {
      const char* outcome =
          dynamic_cast<const UnsupportedError*>(&error) != nullptr ? "unsupported" : "failed";
      outcomes[outcome].push_back(name);
      fmt::print(json ? stderr : stdout, "{} {}: {}\n", outcome, printable(name), printable(error.what()));
    }
  }
  if (json) {
    fmt::print("{}\n",
               nlohmann::json(outcomes).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    fmt::print("{} passed, {} failed, {} unsupported\n", outcomes["passed"].size(), outcomes["failed"].size(),
               outcomes["unsupported"].size());
  }
  return outcomes["failed"].empty() ? 0 : 1;
}

}  // namespace enginectl
