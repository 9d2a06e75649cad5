#include "ir/ir_text.hpp"

#include "core/fail.hpp"
#include "core/text.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail {
namespace {

std::string identifier(std::string_view name) {
  const bool plain = !is_digit(name[0]) && std::ranges::all_of(name, [](char c) {
    return is_word_character(c) || c == '.' || c == '/';
  });
  return plain ? std::string(name) : quote(name);
}

class TextWriter {
 public:
  explicit TextWriter(const Ir& ir) : ir_(ir) {}

  std::string write() {
    for (ValueId id = 0; id < ir_.values.size(); ++id) {
      const bool is_listed = ir_.values[id].constant.defined() && value_text(ir_, id).starts_with('%');
      if (is_listed) text_ += fmt::format("constant {}\n", declaration(id));
    }
    text_ += "graph";
    write_block(ir_.main, 0);
    text_ += '\n';
    for (std::size_t i = 0; i < ir_.bodies.size(); ++i) {
      text_ += fmt::format("function {}", body_name(static_cast<std::int64_t>(i)));
      write_block(ir_.bodies[i].block, 0);
      text_ += '\n';
    }
    return std::move(text_);
  }

 private:
  std::string body_name(std::int64_t body) const {
    return fmt::format("@{}#{}", identifier(ir_.function_names[ir_.bodies[body].function]), body);
  }

  std::string declaration(ValueId id) const {
    const Type& type = ir_.values[id].type;
    return fmt::format("{}: {}", value_text(ir_, id),
                       type.is_function() ? "function" : to_string(type.tensor));
  }

  std::string declarations(const ValueIds& ids) const {
    return join(ids, [&](ValueId id) { return declaration(id); });
  }

  std::string uses(const ValueIds& ids) const {
    return join(ids, [&](ValueId id) { return value_text(ir_, id); });
  }

  void write_block(const Block& block, std::size_t indent) {
    if (!block.parameters.empty()) text_ += fmt::format(" ({})", declarations(block.parameters));
    text_ += " {\n";
    for (const Node& node : block.nodes) write_node(node, indent + 2);
    text_ += fmt::format("{:{}}  return {}\n{:{}}}}", "", indent, uses(block.results), "", indent);
  }

  void write_node(const Node& node, std::size_t indent) {
    text_.append(indent, ' ');
    if (!node.outputs.empty()) text_.append(declarations(node.outputs)).append(" = ");
    text_ += node.op->name;
    if (!node.is(op::fused)) text_ += fmt::format("({})", uses(node.inputs));
    if (node.is(op::call)) {
      text_ += fmt::format(" runs {}", join(node.attributes.get(attr::bodies),
                                            [&](std::int64_t body) { return body_name(body); }));
    } else if (!node.attributes.empty() && !node.is(op::partial)) {
      text_ += fmt::format(" {{{}}}", to_string(node.attributes));
    }
    for (const Block& block : node.blocks) write_block(block, indent);
    text_ += '\n';
  }

  const Ir& ir_;
  std::string text_;
};

}  // namespace

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return quoted += '"';
}

std::string value_text(const Ir& ir, ValueId value) {
  const ValueInfo& info = ir.values[value];
  if (info.is_function_literal) {
    return fmt::format("@{}", identifier(ir.function_names[ir.closures[info.type.closures[0]].function]));
  }
  if (!info.name.empty()) return fmt::format("%{}", identifier(info.name));
  if (!info.constant.defined() || info.constant.rank() > 0) return fmt::format("%{}", value);
  return dispatch(info.constant.dtype(),
                  [&]<class T>() { return fmt::to_string(+info.constant.item<Computed<T>>()); });
}

std::string to_text(const Ir& ir) { return TextWriter(ir).write(); }

}  // namespace engine::detail
