#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/text.hpp"
#include "inputs.hpp"
#include "overwrites.hpp"
#include "platform/program.hpp"

namespace enginectl {
namespace {

/// A name that is safe in any file system, and that no earlier output has taken.
std::string file_name(const std::string& output, std::set<std::string>& taken) {
  std::size_t length = std::min<std::size_t>(output.size(), 200);
  while (length > 0 && (output[length] & 0xc0) == 0x80) --length;  // not inside a character
  std::string stem = output.substr(0, length);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  const std::string first_word = engine::detail::lower_case(stem.substr(0, stem.find('.')));
  if (std::ranges::count(engine::program::reserved_names(), first_word) > 0) stem.insert(0, "_");
  std::string name = stem + ".npy";
  for (int copy = 2; !taken.insert(comparable_name(name)).second; ++copy)
    name = fmt::format("{}_{}.npy", stem, copy);
  return name;
}

/// A file in `folder` for each result, claimed before any is computed.
class ResultFiles {
 public:
  ResultFiles(const std::vector<std::string>& names, const std::filesystem::path& folder) : names_(names) {
    std::set<std::string> taken;
    for (const std::string& name : names)
      claim_output(fmt::format("the result '{}'", name),
                   paths_.emplace_back(folder / engine::path_from_utf8(file_name(name, taken))));
  }

  void write(const engine::Tensors& results) const {
    for (std::size_t i = 0; i < results.size(); ++i) {
      save_tensor(results[i], paths_[i]);
      fmt::print("{}: {} -> {}\n", printable(names_[i]), to_string(results[i].type()),
                 engine::utf8_of(paths_[i]));
    }
  }

 private:
  std::vector<std::string> names_;
  std::vector<std::filesystem::path> paths_;
};

void save_tensors_and_metadata(const engine::TensorFile& content, const std::filesystem::path& path) {
  for (const std::string& key : save_tensor_file(content, path))
    fmt::print(stderr, "{} has no room for the metadata '{}'\n", engine::utf8_of(path), printable(key));
}

std::vector<std::string> names_of(const std::vector<engine::Port>& ports) {
  std::vector<std::string> names;
  for (const engine::Port& port : ports) names.push_back(port.name);
  return names;
}

/// A graph with the model's inputs, and an output per name.
engine::Graph gradient_graph(const engine::Graph& model, const engine::Tensors& examples,
                             const std::vector<std::string>& wrt) {
  using namespace engine;
  if (model.outputs().empty() || !is_floating(model.outputs()[0].type.dtype))
    throw TypeError("the model's first output is not floating, so it has no gradient");
  const std::vector<std::string> inputs = names_of(model.inputs());
  const NamedTensors weights = model.weights();
  std::vector<std::string> wanted_weights;
  GradOptions options{.positions = {}, .return_ids = true};
  const auto position_of = [&](const std::string& name) {
    return std::ranges::find(inputs, name) - inputs.begin();
  };
  for (const std::string& name : wrt) {
    const bool is_input = position_of(name) < std::ssize(inputs);
    if (!is_input && !weights.contains(name))
      throw ValueError(fmt::format(
          "the model has no input or weight named '{}'; 'enginectl inspect --text' shows them", name));
    if (!is_floating((is_input ? examples[position_of(name)] : weights.at(name)).dtype()))
      throw TypeError(fmt::format("'{}' is not floating, so it has no gradient", name));
    is_input ? options.positions.push_back(position_of(name)) : wanted_weights.push_back(name);
  }

  nn::GraphCell cell(model.with_trainable(wanted_weights));
  cell.set_phase_of_graph();
  std::map<std::string, Parameter> parameters;
  for (const Parameter& parameter : cell.get_parameters()) parameters[parameter.name()] = parameter;
  // A weight that nothing uses is no parameter of the cell.
  for (const std::string& name : wanted_weights)
    options.weights.push_back(parameters.try_emplace(name, weights.at(name), name).first->second);

  const Function first_output = Function::variadic([&](const Values& all) {
    const Value outputs = cell.invoke(all);
    return outputs.is_tensor() ? outputs : outputs[0];
  });
  std::vector<Port> ports;
  for (const Tensor& example : examples) ports.push_back({std::to_string(ports.size()), example.type()});
  return trace(Function::variadic([&](const Values& all) {
                 const Value gradients = engine::grad(first_output, options).invoke(all);
                 Values results;
                 for (const std::string& name : wrt)
                   results.push_back(position_of(name) < std::ssize(inputs)
                                         ? get_grad(gradients, position_of(name))
                                         : get_grad(gradients, parameters.at(name)));
                 return results;
               }),
               ports);
}

}  // namespace

int run(const ModelArguments& arguments, const std::filesystem::path& folder,
        const std::vector<std::string>& fetch) {
  const engine::NamedTensors inputs = read_inputs(arguments);
  const engine::Graph graph = load_model(arguments, inputs).with_outputs(fetch);
  const ResultFiles files(names_of(graph.outputs()), folder);
  const engine::CompiledGraph model = compile(graph, arguments.compile);
  files.write(model.run(model.order_inputs(named_for(graph, inputs))));
  return 0;
}

int grad(const ModelArguments& arguments, const std::filesystem::path& folder, std::vector<std::string> wrt) {
  std::set<std::string> seen;
  std::erase_if(wrt, [&](const std::string& name) { return !seen.insert(name).second; });
  const ResultFiles files(wrt, folder);
  const engine::NamedTensors given = read_inputs(arguments);
  const engine::Graph model = load_model(arguments, given);
  const engine::Tensors inputs = compile(model, {.optimize = false}).order_inputs(named_for(model, given));
  engine::CompileOptions options = arguments.compile;
  options.freeze_parameters = true;
  files.write(compile(gradient_graph(model, inputs, wrt), options).run(inputs));
  return 0;
}

int convert(const ModelArguments& from, const std::filesystem::path& to, std::optional<double> obf_ratio) {
  claim_output("OUT", to);
  if (!obf_ratio && !engine::is_model_file(from.model)) {
    const engine::TensorFile content = engine::load_tensor_file(from.model);
    note_skipped(from.model, content);
    save_tensors_and_metadata(content, to);
    return 0;
  }
  engine::Graph graph = engine::load(from.model);
  if (obf_ratio) graph = engine::obfuscate(graph, {*obf_ratio, from.obf_random_seed.value()});
  if (has_extension(to, ".npz") || has_extension(to, ".ckpt")) {
    save_tensors_and_metadata({graph.weights(), graph.metadata()}, to);
  } else {
    engine::save(graph, to);
  }
  return 0;
}

}  // namespace enginectl
