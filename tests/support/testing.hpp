#pragma once

#include <doctest/doctest.h>

#include <engine/engine.hpp>
#include <filesystem>
#include <limits>
#include <string>
#include "support/allocations.hpp"
#include "support/system.hpp"

using namespace engine;

/// The expression throws `Kind`, with `text` in its message.
#define CHECK_FAILS(Kind, text, ...) \
  CHECK_THROWS_WITH_AS(static_cast<void>(__VA_ARGS__), doctest::Contains(text), Kind)

/// Same type, and each element within `tolerance` times the sum of its expected size and the tensor's scale:
/// its largest finite element, or 1 if that is less. So zeros never pass for small values. NaN equals NaN.
#define CHECK_CLOSE(...) CHECK_EQ(difference(__VA_ARGS__), std::string())
#define CHECK_SAME(...) CHECK_CLOSE(__VA_ARGS__, 0)

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

struct Tolerance {
  Tolerance(double relative_error, double size_of_terms = 0)
      : relative(relative_error), terms(size_of_terms) {}

  double relative;
  /// The least scale, for results that are differences of larger terms: rounding errors follow those.
  double terms;
};

/// Empty if there is none.
std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance = 1e-6);
std::string difference(const Tensors& actual, const Tensors& expected, Tolerance tolerance = 1e-6);

/// Constants even while tracing.
Tensor values(const std::vector<double>& elements, const Shape& shape, DType dtype = DType::float32);
Tensor values(const std::vector<double>& elements, DType dtype = DType::float32);
inline Tensor number(double value) { return Tensor::scalar(static_cast<float>(value)); }
inline Tensor index_of(std::int32_t value) { return Tensor::scalar(value); }

/// "reference" and every linked backend.
std::vector<std::string> backend_names();
std::vector<Port> ports_for(const Tensors& inputs);
Tensors call_eagerly(const Function& function, const Tensors& inputs);

/// Checks the result eagerly, unoptimised and optimised, on each backend, with the verifier after each pass.
void check_every_way(const Function& function, const Tensors& inputs, const Tensors& expected,
                     Tolerance tolerance = 1e-6);
void verify_each_pass(const Graph& graph);

bool contains(std::string_view text, std::string_view part);
std::size_t occurrences(std::string_view text, std::string_view part);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  /// If ENGINE_FUZZ_SEEDS names a folder, the small files are first copied there.
  ~TemporaryFolder();

  std::string operator/(const std::string& name) const { return path_.generic_string() + '/' + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view bytes) const;
  /// Sorted paths relative to the folder.
  std::vector<std::string> files() const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

Finished enginectl(std::vector<std::string> arguments);
