#include "engine/io/inspect.hpp"

#include "core/fail.hpp"
#include "ir/control_ops.hpp"
#include "runtime/pipeline.hpp"

namespace engine {
namespace {

using namespace detail;

Dim flops(const Ir& ir, const Block& block);

Dim flops(const Ir& ir, const Node& node) {
  Dim total = 0;
  for (const Block& block : node.blocks)
    total = node.is(op::branch) ? max(total, flops(ir, block)) : total + flops(ir, block);
  return node.blocks.empty()
             ? count_flops(*node.op, {ir.types(node.inputs), node.attributes}, ir.types(node.outputs))
             : total;
}

Dim flops(const Ir& ir, const Block& block) {
  Dim total = 0;
  for (const Node& node : block.nodes) total = total + flops(ir, node);
  return total;
}

/// Inside a quoted DOT label, where '&' would start an entity and '\' an escape.
std::string dot_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c == '&' ? "&amp;" : static_cast<unsigned char>(c) < 0x20 ? " " : std::string(1, c);
  }
  return escaped;
}

class DotWriter {
 public:
  explicit DotWriter(const Ir& ir) : ir_(ir), sources_(ir.values.size()) {}

  std::string write() {
    for (std::size_t i = 0; i < ir_.input_names.size(); ++i)
      define({ir_.main.parameters[i]}, ir_.input_names[i], "ellipse");
    for (const Node& node : ir_.main.nodes) write_node(node);
    for (std::size_t i = 0; i < ir_.output_names.size(); ++i)
      connect({ir_.main.results[i]}, define({}, ir_.output_names[i], "ellipse"));
    return fmt::format(
        "digraph model {{\nnode [fontname=Helvetica, fontsize=10];\ngraph [fontname=Helvetica, "
        "fontsize=10];\n{}{}}}\n",
        boxes_, edges_);
  }

 private:
  std::size_t define(const ValueIds& values, std::string_view title, std::string_view shape,
                     std::string_view details = {}) {
    std::string label = dot_text(title).append(details);
    for (const ValueId value : values) {
      label.append("\\n").append(dot_text(to_string(ir_.type(value))));
      sources_[value] = box_count_;
    }
    boxes_ += fmt::format("n{} [shape={}, label=\"{}\"];\n", box_count_, shape, label);
    return box_count_++;
  }

  void connect(const ValueIds& values, std::size_t box) {
    for (const ValueId value : values) {
      if (!ir_.values[value].constant.defined()) edges_ += fmt::format("n{} -> n{};\n", sources_[value], box);
    }
  }

  void write_node(const Node& node) {
    std::string weights;
    for (const ValueId input : node.inputs) {
      const ValueInfo& info = ir_.values[input];
      if (info.constant.defined() && !info.name.empty()) weights.append("\\n").append(dot_text(info.name));
    }
    if (!node.blocks.empty())
      boxes_ += fmt::format(
          "subgraph cluster_{} {{\nlabel=\"\"; style=filled; fillcolor=\"#0050a018\"; pencolor=none;\n",
          box_count_);
    const std::size_t box =
        define(node.outputs, node.op->name, node.blocks.empty() ? "box" : "hexagon", weights);
    connect(node.inputs, box);
    for (std::size_t i = 0; i < node.blocks.size(); ++i) {
      const Block& block = node.blocks[i];
      const std::string title = node.is(op::branch) ? fmt::format("arm {}", i)
                                : i == 0            ? "condition"
                                                    : "body";
      boxes_ += fmt::format("subgraph cluster_{}_{} {{\nlabel=\"{}\"; style=rounded; pencolor=gray40;\n", box,
                            i, title);
      if (!block.parameters.empty()) connect(node.inputs, define(block.parameters, "state", "ellipse"));
      for (const Node& nested : block.nodes) write_node(nested);
      boxes_ += "}\n";
      connect(block.results, box);
    }
    if (!node.blocks.empty()) boxes_ += "}\n";
  }

  const Ir& ir_;
  std::vector<std::size_t> sources_;  // the box of each value
  std::size_t box_count_ = 0;
  std::string boxes_;
  std::string edges_;
};

}  // namespace

GraphSummary summarize(const Graph& graph) {
  const Ir ir = as_stored(GraphAccess::ir(graph));
  GraphSummary summary{{}, flops(ir, ir.main)};
  for_each_node(ir.main, [&](const Node& node) { ++summary.operators[node.op->name]; });
  return summary;
}

std::string to_dot(const Graph& graph) {
  const Ir ir = as_stored(GraphAccess::ir(graph));
  return DotWriter(ir).write();
}

}  // namespace engine
