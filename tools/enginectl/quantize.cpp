#include <fmt/core.h>

#include "inputs.hpp"
#include "overwrites.hpp"
#include "progress.hpp"

namespace enginectl {

using namespace engine;

namespace {

/// What one run takes of an array: its rows, if it has an axis more than the input, or batches of them.
Tensors runs_of(const Tensor& array, const Port& input) {
  constexpr std::int64_t batch_size = 4;
  const Shape& declared = input.type.shape;
  if (array.rank() == 0 || !declared.has_rank()) return {array};
  const bool has_extra_axis = array.rank() == declared.size() + 1;
  const auto fits = [](const Dim& given, const Dim& wanted) { return !differ(given, wanted); };
  const std::int64_t rows = array.dim(0).value();
  const std::int64_t step = has_extra_axis                                 ? 1
                            : !declared.empty() && declared[0].is_static() ? declared[0].value()
                                                                           : batch_size;
  if (rows == 0 || step == 0) throw ValueError("it has no rows");
  Tensors runs;
  for (std::int64_t row = 0; row < rows; row += step)
    runs.push_back(has_extra_axis ? select(array, 0, row) : slice(array, 0, row, row + step));
  if (runs.size() > 1 && !std::ranges::equal(runs.back().shape(), declared, fits))
    runs.pop_back();  // a short batch
  if (!std::ranges::equal(runs[0].shape(), declared, fits))
    throw ValueError(
        fmt::format("it is {}, but the input is {}", to_string(array.type()), to_string(input.type)));
  return runs;
}

std::vector<NamedTensors> read_runs(const std::filesystem::path& path, const std::vector<Port>& inputs) {
  const TensorFile file =
      has_extension(path, ".npy") ? TensorFile{{{"", load_tensor(path)}}} : load_tensor_file(path);
  std::map<std::string, Tensors> columns;
  std::size_t count = 1;
  for (const Port& input : inputs) {
    try {
      const Tensor& array =
          inputs.size() == 1 && file.tensors.size() == 1 ? file.tensors.begin()->second : file.at(input.name);
      const Tensor values = checked_cast(array, input.type.dtype);
      if (any(is_nan(cast(values, DType::float32))).item<bool>()) throw ValueError("it holds NaN");
      const std::size_t runs = (columns[input.name] = runs_of(values, input)).size();
      if (runs != count && runs != 1 && count != 1)
        throw ValueError(fmt::format("it has rows for {} runs, but another array for {}", runs, count));
      count = std::max(count, runs);
    } catch (Error& error) {
      error.add_context(fmt::format("{}: the array for '{}'", utf8_of(path), input.name));
      throw;
    }
  }
  std::vector<NamedTensors> runs(count);
  for (const auto& [name, column] : columns) {
    for (std::size_t i = 0; i < count; ++i) runs[i][name] = column[i % column.size()];
  }
  return runs;
}

double weight_megabytes(const Graph& graph) {
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : graph.weights()) bytes += weight.count() * size_of(weight.dtype());
  return static_cast<double>(bytes) / 1e6;
}

}  // namespace

void print_errors(std::string_view title, std::span<const NamedError> errors) {
  if (!errors.empty()) fmt::print("\n{}\n", title);
  for (const auto& [name, error] : errors) fmt::print("{:9.2e}  {}\n", error, printable(name));
}

int quantize(const ModelArguments& from, const QuantizeArguments& arguments) {
  if (!arguments.adapter.empty()) throw UsageError("--adapter is for a language model");
  claim_output("OUT", arguments.output);
  const NamedTensors given = read_inputs(from);
  const Graph graph = load_model(from, given);
  QuantizeOptions options = arguments.options;
  options.threads = from.compile.threads;
  for (const std::string& pattern : arguments.skip)
    std::ranges::copy(matching_weights(graph, pattern, "--skip"), std::back_inserter(options.skip));
  const auto can_be_made_up = [&](const Port& input) {
    return input.type.shape.has_rank() || given.contains(input.name);
  };
  if (!arguments.data.empty()) {
    options.data = read_runs(arguments.data, graph.inputs());
  } else if (std::ranges::all_of(graph.inputs(), can_be_made_up)) {
    options.data = {with_made_up_inputs(graph, given, from.sizes)};
  }
  options.dynamic = options.dynamic || arguments.data.empty();

  ProgressBar bar;
  options.progress = [&](std::size_t done, std::size_t total) { bar.count("running the data", done, total); };
  const QuantizedModel model = quantize_model(graph, options);
  bar.clear();
  if (model.converted == 0)
    throw ValueError(
        "the model has no weight to convert: none of a matrix product, convolution or large table is a "
        "float");
  save(model.graph, arguments.output);

  fmt::print("{} weights converted{}\n", model.converted,
             options.to != QuantizeTo::int8 ? ""
             : options.dynamic              ? ", with dynamic ranges"
                                            : ", with static ranges");
  fmt::print("weights: {:.3g} MB -> {:.3g} MB\n", weight_megabytes(graph), weight_megabytes(model.graph));
  print_errors(fmt::format("relative L2 error of each output, on {}:",
                           arguments.data.empty() ? "one input" : printable(utf8_of(arguments.data))),
               model.outputs);
  print_errors("the layers that lose most, by their weight's name:",
               std::span(model.layers).first(std::min<std::size_t>(model.layers.size(), 8)));
  return 0;
}

}  // namespace enginectl
