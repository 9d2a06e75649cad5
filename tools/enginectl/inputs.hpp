#pragma once

#include "commands.hpp"

namespace enginectl {

/// The tensors that `-i` names. One given without a name is under the empty name.
engine::NamedTensors read_inputs(const ModelArguments& arguments);

/// Says on standard error which entries are not tensors.
void note_skipped(const std::filesystem::path& path, const engine::TensorFile& file);

/// In any letter case.
bool has_extension(const std::filesystem::path& path, const char* extension);

/// The same for two names that this system takes for one.
std::string comparable_name(const std::string& name);

/// The graph, unlocked by the command line's seed if there is one.
engine::Graph runnable(const engine::Graph& graph, const ModelArguments& arguments);

/// The model, with these inputs at hand in case one is needed to build it.
engine::Graph load_model(const ModelArguments& arguments, const engine::NamedTensors& inputs);

/// Gives the tensor without a name to the graph's only input. Refuses a graph that is still locked.
engine::NamedTensors named_for(const engine::Graph& graph, engine::NamedTensors inputs);

/// Adds an input for each one that is missing: standard normal floats, zeros, or true. A symbol takes its
/// size from `--size` or the given inputs, and is otherwise 1.
engine::NamedTensors with_made_up_inputs(const engine::Graph& graph, engine::NamedTensors inputs,
                                         const std::vector<std::string>& sizes);

/// With control characters replaced, so that a name from a file cannot steer the terminal.
std::string printable(std::string text);

engine::Tensors moved_to(const engine::Device& device, engine::Tensors tensors);

}  // namespace enginectl
