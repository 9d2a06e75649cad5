// Each command returns the exit status, prints results to standard output and throws on failure.
#pragma once

#include <engine/engine.hpp>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace enginectl {

/// Exits with status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What every command that executes a model takes.
struct ModelArguments {
  std::filesystem::path model;
  std::vector<std::string> inputs;  // NAME=FILE, a file of named tensors, or the file of the only input
  std::vector<std::string> sizes;   // SYMBOL=N, for inputs that are made up
  engine::CompileOptions compile;
  std::optional<std::int64_t> obf_random_seed;
  std::vector<std::string> shards;  // PATTERN=N,N,...: the slices of weights
  std::filesystem::path dump_folder;
};

/// The cell's weights whose names match. Throws UsageError if there are none.
engine::Parameters matching_weights(const engine::nn::Cell& cell, const std::string& pattern,
                                    std::string_view option);
/// The same for a graph, by name.
std::vector<std::string> matching_weights(const engine::Graph& graph, const std::string& pattern,
                                          std::string_view option);
/// Gives the cell the plan that `shards` describes.
void shard_weights(engine::nn::Cell& cell, const std::vector<std::string>& shards);

int run(const ModelArguments& arguments, const std::filesystem::path& folder,
        const std::vector<std::string>& fetch);
int grad(const ModelArguments& arguments, const std::filesystem::path& folder, std::vector<std::string> wrt);
int bench(const ModelArguments& arguments, double seconds, bool json);
int profile(const ModelArguments& arguments, double seconds, const std::filesystem::path& trace_file);
int diff(const ModelArguments& arguments, const std::string& against, double tolerance);
int check(const std::vector<std::filesystem::path>& folders, const engine::CompileOptions& options,
          bool json);

enum class View : std::uint8_t { summary, plan, dot, text };
int inspect(const ModelArguments& arguments, View view);

int convert(const ModelArguments& from, const std::filesystem::path& to, std::optional<double> obf_ratio);

struct QuantizeArguments {
  std::filesystem::path output;
  std::filesystem::path data;
  std::vector<std::string> skip;  // patterns
  std::filesystem::path adapter;
  engine::QuantizeOptions options;
};
int quantize(const ModelArguments& from, const QuantizeArguments& arguments);

void print_errors(std::string_view title, std::span<const engine::NamedError> errors);

/// A folder or a .gguf file.
bool is_language_model(const std::filesystem::path& path);
int quantize_language_model(const ModelArguments& from, const QuantizeArguments& arguments);

int list_backends();
int list_ops();
int list_onnx_ops();

}  // namespace enginectl
