// A JSON graph is traced like a C++ function: each node is an ordinary call, and each of its functions is a
// Function. docs/reference/files.md describes the format.
#include <deque>
#include <set>

#include "core/text.hpp"
#include "dist/passes.hpp"
#include "engine/graph/control.hpp"
#include "engine/ops/registry.hpp"
#include "io/formats.hpp"
#include "io/json/values.hpp"
#include "ir/control_ops.hpp"
#include "trace/provenance.hpp"
#include "trace/tracer.hpp"

namespace engine::detail {
namespace {

/// The items of an optional member.
std::span<const Json> list(const Json& object, const std::string& key) {
  return object.contains(key) ? items_of(member(object, key)) : std::span<const Json>();
}

const Json::object_t& entries(const Json& object, const std::string& key) {
  static const Json::object_t none;
  return object.contains(key) ? as_object(member(object, key), json_string(key)) : none;
}

Metadata read_texts(const Json& document, const std::string& key) {
  Metadata texts;
  for (const auto& [name, text] : entries(document, key)) texts[name] = as_string(text, json_string(name));
  return texts;
}

Provenance read_provenance(const Json& document) {
  Provenance provenance{read_texts(document, "metadata"), read_texts(document, "properties")};
  for (const auto& [port, names] : entries(document, "axis_names")) {
    for (const Json& name : items_of(names))
      provenance.axis_names[port].push_back(as_string(name, "an axis name"));
  }
  return provenance;
}

class GraphReader {
 public:
  /// Any `fitted` inputs give the sizes that the document leaves open, in the place of its axis names.
  explicit GraphReader(std::span<const Port> fitted = {}) : fitted_(fitted) {}

  Graph read(std::string_view text, const NamedTensors& tensors) {
    const JsonDocument parsed(text);
    const Json& document = parsed.root();
    check_header(document);
    Scope& main = scopes_.emplace_back(Scope{nullptr, &document});
    std::set<std::string> missing;
    find_missing_operators(document, missing, 0);
    if (!missing.empty()) fail<UnsupportedError>("unsupported operators: {}", join(missing));

    tensors_ = &tensors;
    for (const auto& entry : entries(document, "constants")) {
      with_context([&] { define(main, entry.first, read_tensor(entry.second)); },
                   [&] { return fmt::format("constant '{}'", entry.first); });
    }
    Provenance provenance = read_provenance(document);
    if (read_inputs(main, provenance.axis_names)) {
      provenance.read_again = [copy = std::string(text), tensors](const std::vector<Port>& inputs) {
        return GraphReader(inputs).read(copy, tensors);
      };
    }
    read_nodes(main);
    member(document, "outputs");
    for_each_item(document, "outputs", [&](const Json& output) {
      if (output.is_object()) allow_keys(output, "an output", {"name", "value"});
      const Json& name = output.is_object() ? member(output, "name") : output;
      tracer_.output(as_string(name, "an output's name"),
                     lookup(main, output.contains("value") ? member(output, "value") : name));
    });
    for_each_item(document, "frozen", [&](const Json& name) {
      tracer_.ir().values[tracer_.id_of(lookup(main, name))].is_frozen = true;
    });
    return with_provenance(tracer_.finish(), std::move(provenance));
  }

 private:
  /// The main graph or one call of a function.
  struct Scope {
    Scope* outer;
    const Json* source;
    std::map<std::string, Value> values{};
    Bindings sizes{};
  };

  template <class Read>
  static void for_each_item(const Json& object, const std::string& key, const Read& read) {
    const std::span<const Json> items = list(object, key);
    for (std::size_t i = 0; i < items.size(); ++i)
      with_context([&] { read(items[i]); }, [&] { return fmt::format("{}[{}]", key, i); });
  }

  static void check_header(const Json& document) {
    as_object(document, "a graph");
    const std::int64_t version = as_integer(member(document, "version"), "\"version\"");
    if (version != graph_format_version) {
      fail<UnsupportedError>("the graph has format version {}, and this release reads version {}", version,
                             graph_format_version);
    }
    allow_keys(document, "a graph",
               {"version", "inputs", "constants", "frozen", "functions", "nodes", "outputs", "axis_names",
                "metadata", "properties"});
  }

  /// The registry's spelling of a node's operator.
  std::string operator_name(const Json& node) const {
    std::string name = as_string(member(node, "op"), "\"op\"");
    std::erase(name, ' ');
    return known_operators_.contains(name) || !known_operators_.contains(lower_case(name)) ? name
                                                                                           : lower_case(name);
  }

  void find_missing_operators(const Json& body, std::set<std::string>& missing, std::size_t depth) const {
    if (depth > max_nesting) fail<FileError>("functions nest deeper than {}", max_nesting);
    for_each_item(body, "nodes", [&](const Json& node) {
      allow_keys(node, "a node", {"op", "inputs", "outputs", "attributes"});
      if (!known_operators_.contains(operator_name(node))) missing.insert(operator_name(node));
    });
    for (const auto& [name, function] : entries(body, "functions")) {
      allow_keys(function, fmt::format("the function '{}'", name),
                 {"parameters", "functions", "nodes", "results"});
      find_missing_operators(function, missing, depth + 1);
    }
  }

  void define(Scope& scope, const std::string& name, const Value& value) {
    if (entries(*scope.source, "functions").contains(name) || !scope.values.emplace(name, value).second) {
      fail<FileError>("the name '{}' is defined twice", name);
    }
    if (!value.is_tensor() || name.starts_with('%')) return;
    if (scope.outer == nullptr) return tracer_.name(name, value);
    if (value.tensor().is_traced()) tracer_.label(name, value);
  }

  Value lookup(Scope& start, const Json& reference) {
    const std::string& name = as_string(reference, "a value's name");
    for (Scope* scope = &start; scope != nullptr; scope = scope->outer) {
      if (const auto value = scope->values.find(name); value != scope->values.end()) return value->second;
      const Json::object_t& functions = entries(*scope->source, "functions");
      if (const auto found = functions.find(name); found != functions.end()) {
        return scope->values[name] = make_function(*scope, name, found->second);
      }
    }
    // Only the tensors that the graph names are its weights; the others may be a checkpoint's.
    if (const auto stored = tensors_->find(name); stored != tensors_->end()) {
      define(scopes_[0], name, stored->second);
      return stored->second;
    }
    fail<FileError>("'{}' is not an input, a constant, a function or the output of an earlier node", name);
  }

  static Dim size_named(const Scope& start, const std::string& symbol) {
    for (const Scope* scope = &start; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->sizes.find(symbol); found != scope->sizes.end()) return found->second;
    }
    fail<FileError>("the size '{}' is neither an input's nor named by size_of", symbol);
  }

  Function make_function(Scope& outer, const std::string& name, const Json& source) {
    const auto run = [this, &outer, &source](const Values& arguments) {
      Scope& scope = scopes_.emplace_back(Scope{&outer, &source});
      const std::span<const Json> parameters = list(source, "parameters");
      require_arity(parameters.size(), arguments.size());
      for (std::size_t i = 0; i < arguments.size(); ++i)
        define(scope, as_string(parameters[i], "a parameter"), arguments[i]);
      read_nodes(scope);
      Values results;
      for (const Json& result : list(source, "results")) results.push_back(lookup(scope, result));
      return results.size() == 1 ? results[0] : Value(results);
    };
    return Function::variadic(
        [=](const Values& arguments) {
          return with_context([&] { return run(arguments); },
                              [&] { return fmt::format("function '{}'", name); });
        },
        name);
  }

  /// Returns whether the axis names made two sizes one.
  bool read_inputs(Scope& main, const AxisNames& axis_names) {
    std::vector<Port> inputs;
    for_each_item(*main.source, "inputs", [&](const Json& input) {
      allow_keys(input, "an input", {"name", "dtype", "shape"});
      const Json& sizes = member(input, "shape");
      Shape shape = sizes.is_null() ? Shape::unranked() : read_shape(sizes);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (!shape[axis].symbol().empty()) main.sizes.emplace(shape[axis].symbol(), shape[axis]);
        if (shape[axis] == -1 && !fitted_.empty()) shape[axis] = fitted_[inputs.size()].type.shape[axis];
      }
      inputs.push_back({as_string(member(input, "name"), "\"name\""), {read_dtype(input), shape}});
    });
    const bool shares_symbols = fitted_.empty() && apply_axis_names(inputs, axis_names);
    auto next = inputs.begin();
    for_each_item(*main.source, "inputs", [&](const Json& /*input*/) {
      define(main, next->name, tracer_.input(next->name, next->type));
      ++next;
    });
    return shares_symbols;
  }

  void read_nodes(Scope& scope) {
    for_each_item(*scope.source, "nodes", [&](const Json& node) {
      const Values results = read_node(scope, node);
      const std::span<const Json> names = list(node, "outputs");
      if (names.size() != results.size())
        fail<FileError>("{} has {} results here, but \"outputs\" names {}", operator_name(node),
                        results.size(), names.size());
      for (std::size_t i = 0; i < names.size(); ++i)
        define(scope, as_string(names[i], "an output's name"), results[i]);
    });
  }

  /// A number among the inputs takes the dtype of the last tensor there.
  Values read_operands(Scope& scope, const Json& node, DType fallback) {
    const std::span<const Json> references = list(node, "inputs");
    Values inputs(references.size());
    DType dtype = fallback;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!references[i].is_string()) continue;
      inputs[i] = lookup(scope, references[i]);
      const bool is_condition = i == 0 && operator_name(node) == "where";
      if (inputs[i].is_tensor() && !is_condition) dtype = inputs[i].tensor().dtype();
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!references[i].is_string()) inputs[i] = read_number(references[i], dtype);
    }
    return inputs;
  }

  Values read_node(Scope& scope, const Json& node) {
    const std::string name = operator_name(node);
    if (name == "size_of") return read_size_of(scope, node);
    const op::Id id = op::named(name);
    if (op::is_control(id) && !op::uses_stack(id)) return read_control(scope, id, node);
    if (id == op::shard) link_distribution();
    const Op& op = id == op::hosts ? find_op(name) : builtin(id);
    Attributes attributes;
    for (const auto& [key, value] : entries(node, "attributes")) {
      const auto spec = std::ranges::find(op.attributes, key, &AttributeSpec::name);
      attributes.set(key, spec == op.attributes.end()
                              ? Attribute()
                              : read_attribute(value, key, spec->value));  // apply rejects it
    }
    std::set<std::string> symbols;
    attributes.collect_symbols(symbols);
    Bindings sizes;
    for (const std::string& symbol : symbols) sizes[symbol] = size_named(scope, symbol);
    const auto inputs = Value(read_operands(scope, node, DType::float32)).as<Tensors>();
    const Tensors results = engine::apply(op, inputs, attributes.substitute(sizes));
    return {results.begin(), results.end()};
  }

  Values read_size_of(Scope& scope, const Json& node) {
    const Json& attributes = member(node, "attributes");
    allow_keys(attributes, "size_of", {"axis", "symbol"});
    require_arity(1, list(node, "inputs").size());
    const Tensor tensor = lookup(scope, list(node, "inputs")[0]);
    scope.sizes[as_string(member(attributes, "symbol"), "\"symbol\"")] =
        tensor.dim(as_integer(member(attributes, "axis"), "\"axis\""));
    return {};
  }

  Values read_control(Scope& scope, op::Id id, const Json& node) {
    const std::string_view name = op::name(id);
    if (!entries(node, "attributes").empty()) fail<FileError>("{} has no attributes", name);
    Values inputs;
    for (const Json& reference : list(node, "inputs")) inputs.push_back(lookup(scope, reference));
    const std::size_t leading = id == op::while_loop ? 2 : 1;
    if (inputs.size() < leading) fail<TypeError>("{} needs at least {} inputs", name, leading);
    const Values rest(inputs.begin() + static_cast<std::ptrdiff_t>(leading), inputs.end());

    const auto result = [&]() -> Value {
      if (id == op::switch_layer) return switch_layer(inputs[0], Value(rest).as<std::vector<Function>>());
      if (id == op::measure && rest.empty()) return measure(inputs[0]);
      if (id == op::partial) return partial_with(inputs[0], rest);
      if (id == op::call) return call_with(inputs[0], rest);
      if (id == op::while_loop) return while_loop(inputs[0], inputs[1], Value(rest).as<Tensors>());
      require_arity(3, inputs.size());
      return switch_(inputs[0], inputs[1], inputs[2]);
    };
    return flatten_value(result()).leaves;
  }

  static std::set<std::string> all_operator_names() {
    std::set<std::string> names{"switch_layer", "switch", "partial", "call",      "while_loop", "size_of",
                                "measure",      "push",   "pop",     "push_rows", "pop_rows"};
    for (const Op* op : registered_ops()) names.insert(op->name);
    return names;
  }

  const std::set<std::string> known_operators_ = all_operator_names();
  std::span<const Port> fitted_;
  std::deque<Scope> scopes_;  // all stay, since a returned function may still read one
  const NamedTensors* tensors_ = nullptr;
  Tracer tracer_;
};

}  // namespace

Graph read_graph_json(std::string_view text, const NamedTensors& tensors) {
  return GraphReader().read(text, tensors);
}

}  // namespace engine::detail
