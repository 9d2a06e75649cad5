// Where the `tensordump` nodes of a model from a file may write.
#include "io/formats.hpp"
#include "ir/ir.hpp"

namespace engine::detail {
namespace {

bool has_dump(const Block& block) {
  bool is_found = false;
  for_each_node(block, [&](const Node& node) { is_found = is_found || node.is(op::tensordump); });
  return is_found;
}

void set_confinement(Block& block, bool is_confined, const std::string& folder) {
  for (Node& node : block.nodes) {
    for (Block& nested : node.blocks) set_confinement(nested, is_confined, folder);
    if (!node.is(op::tensordump)) continue;
    node.attributes.set(attr::confined, is_confined);
    node.attributes.set(attr::folder, folder);
  }
}

Graph with_confinement(const Graph& graph, bool is_confined, const std::string& folder) {
  const Ir& source = GraphAccess::ir(graph);
  if (!has_dump(source.main) && std::ranges::none_of(source.bodies, has_dump, &FunctionBody::block))
    return graph;
  Ir ir = source;
  set_confinement(ir.main, is_confined, folder);
  for (FunctionBody& body : ir.bodies) set_confinement(body.block, is_confined, folder);
  return GraphAccess::make(std::move(ir));
}

}  // namespace

Graph with_dumps_confined(const Graph& graph, const std::filesystem::path& folder) {
  return with_confinement(graph, true, folder.empty() ? "" : utf8_of(absolute(folder)));
}

Graph with_dumps_released(const Graph& graph) { return with_confinement(graph, false, ""); }

}  // namespace engine::detail
