// Interprets the graph abstractly. Tensors are copied to a new graph; function values exist only here, as
// lists of alternatives, and leave nothing behind but the branches that call them.
#include <optional>
#include <set>
#include <unordered_map>

#include "core/fail.hpp"
#include "engine/ops/registry.hpp"
#include "ir/control_ops.hpp"
#include "passes/passes.hpp"

namespace engine::detail {
namespace {

struct Choice;

/// A tensor of the new graph, or a function value.
struct Lowered {
  ValueId tensor = 0;
  std::shared_ptr<const Choice> function{};

  friend bool operator==(const Lowered&, const Lowered&) = default;
};

using LoweredValues = std::vector<Lowered>;

struct Alternative {
  std::int64_t closure = 0;
  LoweredValues bound{};
  std::map<ValueId, Lowered> captured{};

  friend bool operator==(const Alternative&, const Alternative&) = default;
};

struct Choice {
  std::optional<ValueId> selector;  // indexes the alternatives as a branch does; absent if there is one
  std::vector<Alternative> alternatives;
  std::size_t depth = 0;  // of the functions that it holds, which are walked recursively
};

void check_holding_depth(std::size_t depth) {
  constexpr std::size_t limit = 1024;
  if (depth > limit) fail("functions capture or bind one another more than {} deep", limit);
}

Lowered function_value(Choice choice) {
  const auto note_depth = [&](const Lowered& held) {
    if (held.function) choice.depth = std::max(choice.depth, held.function->depth + 1);
  };
  for (const Alternative& alternative : choice.alternatives) {
    std::ranges::for_each(alternative.bound, note_depth);
    for (const auto& [old, held] : alternative.captured) note_depth(held);
  }
  check_holding_depth(choice.depth);
  return {0, std::make_shared<const Choice>(std::move(choice))};
}

/// Which values of the blocks around it each function reads, itself or through the functions it names.
class Captures {
 public:
  explicit Captures(const Ir& ir) : ir_(ir), bodies_(ir.function_names.size()), known_(bodies_.size()) {
    for (const FunctionBody& body : ir.bodies) bodies_[body.function].push_back(&body.block);
  }

  const ValueIds& of(std::int64_t function) {
    std::optional<ValueIds>& captures = known_[function];
    if (captures) return *captures;
    captures.emplace();  // ends the recursion if the function names itself
    std::set<ValueId> used;
    std::set<ValueId> defined;
    check_holding_depth(++depth_);
    for (const Block* body : bodies_[function]) scan(*body, used, defined);
    --depth_;
    std::ranges::set_difference(used, defined, std::back_inserter(*captures));
    return *captures;
  }

 private:
  void scan(const Block& block, std::set<ValueId>& used, std::set<ValueId>& defined) {
    const auto use = [&](ValueId value) {
      const ValueInfo& info = ir_.values[value];
      if (!info.is_literal()) used.insert(value);
      if (!info.is_function_literal) return;
      const ValueIds& inner = of(ir_.closures[info.type.closures[0]].function);
      used.insert(inner.begin(), inner.end());
    };
    defined.insert(block.parameters.begin(), block.parameters.end());
    for (const Node& node : block.nodes) {
      defined.insert(node.outputs.begin(), node.outputs.end());
      std::ranges::for_each(node.inputs, use);
      for (const Block& nested : node.blocks) scan(nested, used, defined);
    }
    std::ranges::for_each(block.results, use);
  }

  const Ir& ir_;
  std::vector<std::vector<const Block*>> bodies_;
  std::vector<std::optional<ValueIds>> known_;
  std::size_t depth_ = 0;
};

class Lowering {
 public:
  explicit Lowering(const Ir& ir) : old_(ir), captures_(ir), values_(ir.values.size()) {}

  Ir run() {
    new_.input_names = old_.input_names;
    new_.output_names = old_.output_names;
    new_.fresh_symbols = old_.fresh_symbols;
    new_.main = lower_block(old_.main);
    return std::move(new_);
  }

 private:
  /// A block under construction.
  struct Scope {
    Block block;
    bool is_open = true;
  };

  // ---- Values

  ValueId add_value(ValueInfo info) {
    scope_of_.push_back(info.constant.defined() ? 0 : current_);
    return new_.add_value(std::move(info));
  }

  ValueId add_constant(const Tensor& tensor) {
    return add_value({.type = {tensor.type()}, .constant = tensor});
  }

  ValueIds define(const ValueIds& old_values) {
    ValueIds added;
    for (const ValueId old : old_values)
      values_[old] = Lowered{added.emplace_back(add_value(old_.values[old]))};
    return added;
  }

  bool is_available(ValueId old) const {
    const std::optional<Lowered>& value = values_[old];
    return value && (value->function || scopes_[scope_of_[value->tensor]].is_open);
  }

  Lowered lookup(ValueId old) {
    const ValueInfo& info = old_.values[old];
    if (info.is_function_literal) {
      Alternative literal{info.type.closures[0]};
      for (const ValueId captured : captures_.of(old_.closures[literal.closure].function)) {
        if (is_available(captured)) literal.captured[captured] = values_[captured].value();
      }
      return function_value({std::nullopt, {literal}});
    }
    if (info.constant.defined() && !values_[old]) define({old});
    if (!is_available(old)) fail_escaped();
    return values_[old].value();
  }

  [[noreturn]] static void fail_escaped() {
    fail("a value computed inside a branch or loop is used outside it; return it from the function instead");
  }

  LoweredValues lookup_all(std::span<const ValueId> old_values) {
    LoweredValues all;
    for (const ValueId old : old_values) all.push_back(lookup(old));
    return all;
  }

  ValueIds lookup_tensors(const ValueIds& old_values) {
    ValueIds tensors;
    for (const Lowered& value : lookup_all(old_values)) tensors.push_back(value.tensor);
    return tensors;
  }

  // ---- Blocks

  template <class Fill>
  std::size_t fill_scope(const Fill& fill) {
    const std::size_t outer = std::exchange(current_, scopes_.size());
    scopes_.emplace_back();
    fill();
    scopes_[current_].is_open = false;
    return std::exchange(current_, outer);
  }

  Block& open_block() { return scopes_[current_].block; }

  Block lower_block(const Block& old) {
    const std::size_t scope = fill_scope([&] {
      open_block().parameters = define(old.parameters);
      for (const Node& node : old.nodes) lower_node(node);
      open_block().results = lookup_tensors(old.results);
    });
    return std::move(scopes_[scope].block);
  }

  ValueId emit(const Op& op, const ValueIds& inputs, const Attributes& attributes) {
    const ValueId output = add_value({{infer_types(op, new_.types(inputs), attributes)[0]}});
    open_block().nodes.push_back({&op, inputs, {output}, attributes});
    return output;
  }

  // ---- Nodes

  void lower_node(const Node& node) {
    const OriginScope origin(node.origin);
    if (node.is(op::switch_layer) || node.is(op::switch_)) return lower_switch(node);
    if (node.is(op::partial)) return lower_partial(node);
    if (node.is(op::call)) return lower_call(node);
    Node copy{node.op, lookup_tensors(node.inputs), {}, node.attributes, {}, node.origin};
    for (const Block& block : node.blocks) copy.blocks.push_back(lower_block(block));
    copy.outputs = define(node.outputs);
    open_block().nodes.push_back(std::move(copy));
  }

  void lower_switch(const Node& node) {
    ValueId selector = lookup(node.inputs[0]).tensor;
    LoweredValues functions = lookup_all(std::span(node.inputs).subspan(1));
    if (node.is(op::switch_)) {
      std::swap(functions[0], functions[1]);  // false selects block 0
      if (new_.type(selector).dtype != DType::boolean)
        selector = emit(builtin(op::cast), {selector}, {attr::dtype(DType::boolean)});
    }
    if (std::ranges::any_of(functions, [](const Lowered& f) { return f.function->selector.has_value(); })) {
      values_[node.outputs[0]] =
          emit_branch(selector, functions.size(), {old_.values[node.outputs[0]]},
                      [&](std::size_t arm) { return LoweredValues{functions[arm]}; })[0];
      return;
    }
    Choice choice{selector, {}};
    for (const Lowered& function : functions)
      choice.alternatives.push_back(function.function->alternatives[0]);
    values_[node.outputs[0]] = function_value(std::move(choice));
  }

  /// What the node's attribute lists for this closure of its callee.
  std::int64_t entry_for(const Node& node, std::string_view attribute, std::int64_t closure) const {
    const Ints& closures = old_.values[node.inputs[0]].type.closures;
    return node.attributes.get<Ints>(
        attribute)[std::ranges::lower_bound(closures, closure) - closures.begin()];
  }

  void lower_partial(const Node& node) {
    const LoweredValues inputs = lookup_all(node.inputs);
    Choice choice = *inputs[0].function;
    for (Alternative& alternative : choice.alternatives) {
      alternative.closure = entry_for(node, "closures", alternative.closure);
      alternative.bound.insert(alternative.bound.end(), inputs.begin() + 1, inputs.end());
    }
    values_[node.outputs[0]] = function_value(std::move(choice));
  }

  void lower_call(const Node& node) {
    const LoweredValues inputs = lookup_all(node.inputs);
    const Choice& callee = *inputs[0].function;
    const auto body_of = [&](std::size_t arm) -> const Block& {
      return old_.bodies[entry_for(node, "bodies", callee.alternatives[arm].closure)].block;
    };
    const auto run_arm = [&](std::size_t arm) {
      return inline_body(body_of(arm), callee.alternatives[arm], std::span(inputs).subspan(1));
    };

    std::vector<ValueInfo> declared;
    for (const ValueId output : node.outputs) declared.push_back(old_.values[output]);
    // Where the call widened a type, a branch remains to give the new sizes their values.
    const bool is_direct = !callee.selector && old_.types(body_of(0).results) == old_.types(node.outputs);
    const LoweredValues results = is_direct ? run_arm(0)
                                            : emit_branch(callee.selector ? *callee.selector : tag(0),
                                                          callee.alternatives.size(), declared, run_arm);
    for (std::size_t i = 0; i < results.size(); ++i) {
      values_[node.outputs[i]] = results[i];
      if (results[i].function) continue;
      ValueInfo& result = new_.values[results[i].tensor];
      if (result.name.empty() && !result.is_literal()) result.name = declared[i].name;
    }
  }

  LoweredValues inline_body(const Block& body, const Alternative& callee,
                            std::span<const Lowered> arguments) {
    std::map<ValueId, std::optional<Lowered>> shadowed;
    for (const auto& [old, value] : callee.captured) shadowed[old] = std::exchange(values_[old], value);
    auto parameter = body.parameters.begin();
    for (const Lowered& value : callee.bound) values_[*parameter++] = value;
    for (const Lowered& value : arguments) values_[*parameter++] = value;
    for (const Node& node : body.nodes) lower_node(node);
    LoweredValues results = lookup_all(body.results);
    for (const auto& [old, value] : shadowed) values_[old] = value;
    return results;
  }

  // ---- Branches

  ValueId tag(std::size_t index) { return add_constant(Tensor::scalar(static_cast<std::int32_t>(index))); }

  /// Runs `run_arm` in a block per arm. A function that the arms return leaves as a tag that says which
  /// alternative it is, plus the tensors of that arm which it holds.
  LoweredValues emit_branch(ValueId selector, std::size_t count, const std::vector<ValueInfo>& declared,
                            const std::function<LoweredValues(std::size_t)>& run_arm) {
    if (!scopes_[scope_of_[selector]].is_open) fail_escaped();
    Node branch{.op = &builtin(op::branch), .inputs = {selector}, .origin = current_origin()};
    std::vector<Choice> choices(declared.size());
    for (std::size_t i = 0; i < declared.size(); ++i) {
      const ValueInfo tag_info{{{DType::int32, {}}}};
      choices[i].selector =
          branch.outputs.emplace_back(add_value(declared[i].type.is_function() ? tag_info : declared[i]));
    }

    const std::size_t outer = current_;
    std::vector<std::size_t> arms;
    std::vector<Exports> exports(count);
    for (std::size_t arm = 0; arm < count; ++arm) {
      arms.push_back(fill_scope([&] {
        const LoweredValues results = run_arm(arm);
        for (std::size_t i = 0; i < results.size(); ++i) {
          const ValueId result =
              results[i].function
                  ? join_choice(*export_value(results[i], outer, exports[arm]).function, choices[i])
                  : results[i].tensor;
          open_block().results.push_back(result);
        }
      }));
    }

    for (std::size_t owner = 0; owner < count; ++owner) {
      for (const auto& [inner, output] : exports[owner].tensors) {
        branch.outputs.push_back(output);
        for (std::size_t arm = 0; arm < count; ++arm) {
          current_ = arms[arm];
          const ValueId result =
              arm == owner ? inner
                           : emit(builtin(op::uninitialized), {}, placeholder_attributes(new_.type(inner)));
          open_block().results.push_back(result);
        }
      }
    }
    current_ = outer;
    for (const std::size_t arm : arms) branch.blocks.push_back(std::move(scopes_[arm].block));

    LoweredValues results;
    for (std::size_t i = 0; i < declared.size(); ++i) {
      if (choices[i].alternatives.size() == 1) choices[i].selector.reset();
      results.push_back(declared[i].type.is_function() ? function_value(choices[i])
                                                       : Lowered{branch.outputs[i]});
    }
    open_block().nodes.push_back(std::move(branch));
    return results;
  }

  /// What one arm hands out for the functions that it returns.
  struct Exports {
    std::map<ValueId, ValueId> tensors;  // from the arm's value to the branch's output
    std::map<std::shared_ptr<const Choice>, Lowered> functions;
  };

  /// `value` as the block around the open arm sees it. A function's own selector is exported as any tensor.
  Lowered export_value(const Lowered& value, std::size_t outer, Exports& exports) {
    if (!value.function) {
      if (scope_of_[value.tensor] != current_) return value;
      const auto [entry, added] = exports.tensors.try_emplace(value.tensor);
      if (added) scope_of_[entry->second = add_value({new_.values[value.tensor].type})] = outer;
      return {entry->second};
    }
    if (const auto known = exports.functions.find(value.function); known != exports.functions.end())
      return known->second;
    Choice choice = *value.function;
    for (Alternative& alternative : choice.alternatives) {
      for (Lowered& bound : alternative.bound) bound = export_held(bound, outer, exports);
      for (auto& [old, captured] : alternative.captured) captured = export_held(captured, outer, exports);
    }
    const bool unchanged = choice.alternatives == value.function->alternatives;
    return exports.functions[value.function] = unchanged ? value : function_value(std::move(choice));
  }

  /// A function held by another is not retagged, so its selector must leave the arm too.
  Lowered export_held(const Lowered& value, std::size_t outer, Exports& exports) {
    Lowered exported = export_value(value, outer, exports);
    if (!exported.function) return exported;
    const std::optional<ValueId>& selector = exported.function->selector;
    if (!selector || scope_of_[*selector] != current_) return exported;
    return function_value(
        {export_value({*selector}, outer, exports).tensor, exported.function->alternatives});
  }

  /// Adds an arm's alternatives to `joined`, and returns the tag that says which of them the arm chose.
  ValueId join_choice(const Choice& choice, Choice& joined) {
    ValueIds tags;
    for (const Alternative& alternative : choice.alternatives) {
      const auto position = static_cast<std::size_t>(std::ranges::find(joined.alternatives, alternative) -
                                                     joined.alternatives.begin());
      if (position == joined.alternatives.size()) joined.alternatives.push_back(alternative);
      tags.push_back(tag(position));
    }
    if (!choice.selector) return tags[0];
    return emit_branch(*choice.selector, tags.size(), {{{{DType::int32, {}}}}},
                       [&](std::size_t arm) { return LoweredValues{{tags[arm]}}; })[0]
        .tensor;
  }

  const Ir& old_;
  Ir new_;
  Captures captures_;
  std::vector<std::optional<Lowered>> values_;  // by old value
  std::vector<std::size_t> scope_of_;           // by new value
  std::deque<Scope> scopes_{1};                 // the first holds the constants
  std::size_t current_ = 0;
};

}  // namespace

Ir inline_functions(const Ir& ir) { return Lowering(ir).run(); }

Ir remove_function_values(const Ir& ir) {
  Ir lowered = inline_functions(ir);
  eliminate_dead_code(lowered);
  return lowered;
}

}  // namespace engine::detail
