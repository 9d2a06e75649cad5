#include "inputs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "core/text.hpp"
#include "platform/program.hpp"

namespace enginectl {

using namespace engine;

namespace {

Bindings parse_sizes(const std::vector<std::string>& sizes, const std::vector<Port>& ports) {
  std::set<std::string> symbols;
  for (const Port& port : ports) {
    for (const Dim& dim : port.type.shape) dim.collect_symbols(symbols);
  }
  Bindings bindings;
  for (const std::string& text : sizes) {
    const std::size_t equals = std::min(text.find('='), text.size() - 1);
    std::uint32_t size = 0;
    const auto [end, error] = std::from_chars(text.data() + equals + 1, text.data() + text.size(), size);
    if (error != std::errc() || *end != '\0')
      throw UsageError(fmt::format("--size takes SYMBOL=NUMBER, got '{}'", text));
    const std::string symbol = text.substr(0, equals);
    if (!symbols.contains(symbol))
      throw UsageError(fmt::format("no input has a size named '{}'; 'enginectl inspect' shows them", symbol));
    bindings[symbol] = size;
  }
  return bindings;
}

}  // namespace

NamedTensors read_inputs(const ModelArguments& arguments) {
  NamedTensors inputs;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (inputs.emplace(name, tensor).second) return;
    throw UsageError(name.empty() ? "give each of several inputs as -i NAME=FILE"
                                  : fmt::format("the input '{}' is given twice", name));
  };
  for (const std::string& text : arguments.inputs) {
    const std::size_t equals = text.find('=');
    std::error_code missing;
    const std::filesystem::path path = path_from_utf8(text);
    const bool is_file = exists(path, missing);  // a folder's name may have a '=' too
    if (equals != std::string::npos && !is_file) {
      add(text.substr(0, equals), load_tensor(path_from_utf8(text.substr(equals + 1))));
    } else if (has_extension(path, ".npz") || has_extension(path, ".safetensors") ||
               has_extension(path, ".json")) {
      const TensorFile file = load_tensor_file(path);
      note_skipped(path, file);
      for (const auto& [name, tensor] : file.tensors) add(name, tensor);
    } else if (is_file) {
      add("", load_tensor(path));
    } else {
      throw UsageError(fmt::format("-i takes NAME=FILE, and '{}' is neither that nor a file", text));
    }
  }
  return inputs;
}

void note_skipped(const std::filesystem::path& path, const TensorFile& file) {
  for (const auto& [name, reason] : file.skipped)
    fmt::print(stderr, "{}\n", printable(fmt::format("{}: left out '{}': {}", utf8_of(path), name, reason)));
}

bool is_language_model(const std::filesystem::path& path) {
  return is_directory(path) || has_extension(path, ".gguf");
}

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return detail::lower_case(utf8_of(path.extension())) == extension;
}

std::string comparable_name(const std::string& name) {
  return program::names_ignore_case() ? detail::lower_case(name) : name;
}

Graph runnable(const Graph& graph, const ModelArguments& arguments) {
  return arguments.obf_random_seed ? unlock(graph, *arguments.obf_random_seed) : graph;
}

Graph load_model(const ModelArguments& arguments, const NamedTensors& inputs) {
  const auto input_value = [&](const std::string& name, std::size_t) {
    const auto found = inputs.find(inputs.contains("") ? "" : name);
    return found == inputs.end() ? Tensor() : found->second;
  };
  const Graph graph =
      load(arguments.model, {.input_value = input_value, .dump_folder = arguments.dump_folder});
  std::vector<std::string> fed;
  for (const Port& port : graph.optional_inputs()) {
    if (inputs.contains(port.name)) fed.push_back(port.name);
  }
  return runnable(fed.empty() ? graph : graph.with_inputs(fed), arguments);
}

NamedTensors named_for(const Graph& graph, NamedTensors inputs) {
  if (is_obfuscated(graph)) throw UsageError("the model is obfuscated; give its --obf-random-seed");
  auto unnamed = inputs.extract("");
  if (unnamed.empty()) return inputs;
  if (graph.inputs().size() != 1 || !inputs.empty()) {
    throw UsageError(
        fmt::format("the model has {} inputs; give each as -i NAME=FILE", graph.inputs().size()));
  }
  return {{graph.inputs()[0].name, unnamed.mapped()}};
}

NamedTensors with_made_up_inputs(const Graph& graph, NamedTensors inputs,
                                 const std::vector<std::string>& sizes) {
  inputs = named_for(graph, std::move(inputs));
  const std::vector<Port> ports = graph.inputs();
  Bindings bindings = parse_sizes(sizes, ports);
  for (const bool given : {true, false}) {
    for (const auto& [name, type] : ports) {
      if (inputs.contains(name) != given || (given && inputs[name].rank() != type.shape.size())) continue;
      for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
        const std::string_view symbol = type.shape[axis].symbol();
        if (!symbol.empty()) bindings.emplace(symbol, given ? inputs[name].shape()[axis] : 1);
      }
    }
  }

  Generator generator(0);
  for (const auto& [name, type] : ports) {
    if (inputs.contains(name)) continue;
    if (!type.shape.has_rank())
      throw UsageError(fmt::format("the input '{}' has no declared shape; give it with -i", name));
    const Shape shape = type.shape.substitute(bindings);
    inputs[name] = is_floating(type.dtype) ? generator.normal(shape, 0, 1, type.dtype)
                                           : full(shape, type.dtype == DType::boolean, type.dtype);
    fmt::print(stderr, "made up the input '{}': {}\n", printable(name), to_string(inputs[name].type()));
  }
  return inputs;
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return text;
}

engine::Tensors moved_to(const engine::Device& device, engine::Tensors tensors) {
  for (engine::Tensor& tensor : tensors) tensor = tensor.to(device);
  return tensors;
}

}  // namespace enginectl
