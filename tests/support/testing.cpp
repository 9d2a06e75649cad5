#include "support/testing.hpp"

#include <fmt/core.h>

#include <cmath>
#include <engine/graph/backend.hpp>
#include <fstream>
#include <random>

#include "core/tensor_detail.hpp"
#include "runtime/pipeline.hpp"
#include "trace/function_access.hpp"

std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.type() != expected.type())
    return fmt::format("got {}, expected {}", to_string(actual.type()), to_string(expected.type()));
  if (!is_floating(actual.dtype())) {
    if (actual.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>()) return {};
    return fmt::format("got {}, expected {}", to_string(actual), to_string(expected));
  }
  const auto a = actual.to_vector<double>();
  const auto b = expected.to_vector<double>();
  double scale = tolerance.terms;
  for (const double element : b) scale = std::isfinite(element) ? std::max(scale, std::abs(element)) : scale;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool close = std::isfinite(b[i]) &&
                       std::abs(a[i] - b[i]) <= tolerance.relative * (std::min(scale, 1.0) + std::abs(b[i]));
    if (!close && a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
      return fmt::format("element {} of {} is {}, expected {}", i, to_string(actual.type()), a[i], b[i]);
    }
  }
  return {};
}

std::string difference(const Tensors& actual, const Tensors& expected, Tolerance tolerance) {
  if (actual.size() != expected.size())
    return fmt::format("got {} tensors, expected {}", actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::string found = difference(actual[i], expected[i], tolerance);
    if (!found.empty()) return fmt::format("result {}: {}", i, found);
  }
  return {};
}

Tensor values(const std::vector<double>& elements, const Shape& shape, DType dtype) {
  return detail::cast_on_cpu(Tensor::from(elements, shape), dtype);
}

Tensor values(const std::vector<double>& elements, DType dtype) {
  return values(elements, {elements.size()}, dtype);
}

std::vector<std::string> backend_names() {
  std::vector<std::string> names{"reference"};
  for (const Backend& backend : linked_backends()) {
    if (backend.prepare != nullptr) names.push_back(backend.name);
  }
  return names;
}

std::vector<Port> ports_for(const Tensors& inputs) {
  std::vector<Port> ports;
  for (const Tensor& input : inputs) ports.push_back({fmt::format("input{}", ports.size()), input.type()});
  return ports;
}

Tensors call_eagerly(const Function& function, const Tensors& inputs) {
  return Value(detail::flatten_value(call_with(function, {inputs.begin(), inputs.end()})).leaves)
      .as<Tensors>();
}

void verify_each_pass(const Graph& graph) {
  CHECK_NOTHROW(verify(graph));
  detail::run_passes(detail::GraphAccess::ir(graph), {}, [](std::string_view pass, const detail::Ir& ir) {
    INFO("after ", std::string(pass));
    CHECK_NOTHROW(detail::verify(ir));
  });
}

void check_every_way(const Function& function, const Tensors& inputs, const Tensors& expected,
                     Tolerance tolerance) {
  const Graph graph = trace(function, ports_for(inputs));
  verify_each_pass(graph);
  for (const std::string& backend : backend_names()) {
    CAPTURE(backend);
    const EagerScope scope({.backend = backend});
    CHECK_CLOSE(call_eagerly(function, inputs), expected, tolerance);
    CHECK_CLOSE(compile(graph, {.backend = backend, .optimize = false}).run(inputs), expected, tolerance);
    CHECK_CLOSE(compile(graph, {.backend = backend}).run(inputs), expected, tolerance);
  }
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

TemporaryFolder::TemporaryFolder() {
  std::random_device random;
  do {
    path_ = std::filesystem::temp_directory_path() / fmt::format("engine-test-{:08x}", random());
  } while (!create_directory(path_));
}

TemporaryFolder::~TemporaryFolder() {
  if (const char* seeds = std::getenv("ENGINE_FUZZ_SEEDS")) {
    for (const std::string& name : files()) {
      const std::filesystem::path file = path_ / name;
      if (!is_regular_file(file) || !file.has_extension() || file_size(file) > 16 << 10) continue;
      const auto folder = seeds / std::filesystem::path(file.extension().string().substr(1));
      create_directories(folder);
      copy_file(file, folder / std::to_string(std::hash<std::string>()(read_file(file))),
                std::filesystem::copy_options::skip_existing);
    }
  }
  for (const std::string& name :
       is_windows ? files() : std::vector<std::string>())  // or it may not remove them
    permissions(path_ / path_from_utf8(name), std::filesystem::perms::owner_all);
  std::filesystem::remove_all(path_);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view bytes) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::filesystem::remove(path_ / name);  // a tensor may still map the old file
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return *this / name;
}

std::vector<std::string> TemporaryFolder::files() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    if (!entry.is_directory())
      names.push_back(utf8_of(entry.path().lexically_relative(path_).generic_u8string()));
  }
  std::ranges::sort(names);
  return names;
}

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

Finished enginectl(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), enginectl_program);
  return run_program(arguments);
}
