#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "inputs.hpp"

namespace enginectl {
namespace {

/// A name that is safe in any file system, and that no earlier output has taken.
std::string file_name(const std::string& output, std::set<std::string>& taken) {
  std::string stem = output.substr(0, 200);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  std::string name = stem + ".npy";
  for (int copy = 2; !taken.insert(name).second; ++copy) name = fmt::format("{}_{}.npy", stem, copy);
  return name;
}

}  // namespace

int run(const ModelArguments& arguments, const std::filesystem::path& folder,
        const std::vector<std::string>& fetch) {
  const engine::NamedTensors inputs = read_inputs(arguments);
  const engine::Graph graph = load_model(arguments, inputs).with_outputs(fetch);
  const engine::CompiledGraph model = compile(graph, arguments.compile);
  const engine::Tensors results = model.run(model.order_inputs(named_for(graph, inputs)));

  std::set<std::string> taken;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::string& name = model.outputs()[i].name;
    const std::filesystem::path path = folder / file_name(name, taken);
    save_tensor(results[i], path);
    fmt::print("{}: {} -> {}\n", printable(name), to_string(results[i].type()), path.string());
  }
  return 0;
}

int convert(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (!engine::is_model_file(from)) {
    engine::save_tensors(engine::load_tensors(from), to);
  } else if (to.extension() == ".npz") {
    engine::save_tensors(engine::load(from).weights(), to);
  } else {
    engine::save(engine::load(from), to);
  }
  return 0;
}

}  // namespace enginectl
