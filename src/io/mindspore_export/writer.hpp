#pragma once

#include <functional>
#include <set>

#include "io/exporting.hpp"
#include "io/protobuf/message.hpp"
#include "ir/ir.hpp"

namespace engine::detail::mindir_export {

using Name = std::string;
using Names = std::vector<Name>;

/// The content of an AttributeProto: the value of a constant, or of an operator's attribute.
struct Literal : Message {
  Literal(bool flag);
  Literal(std::int64_t integer);
  Literal(double real);
  Literal(const char* text);
  Literal(const Ints& tuple);
  Literal(DType dtype);
  Literal(const Tensor& tensor);
};

/// An operator's input: a value by its name, or a literal.
struct Argument {
  Argument(Name value) : name(std::move(value)) {}
  template <std::convertible_to<Literal> T>
  Argument(const T& value) : literal(value) {}

  Name name;
  std::optional<Literal> literal;
};

/// Builds a MindIR model from a graph of operators, branches and loops. Each arm and each part of a loop is a
/// function. It writes no node's type, since MindSpore infers those as
/// it loads.
class Writer {
 public:
  using Options = std::vector<std::pair<const char*, Literal>>;

  explicit Writer(const Ir& ir) : ir_(ir) {}
  std::string model();

  const Ir& ir() const { return ir_; }
  Name name_of(ValueId value);
  Name add(std::string_view op, const std::vector<Argument>& inputs, const Options& attributes = {});
  Name item(const Name& tuple, std::int64_t index) { return add("TupleGetItem", {tuple, index}); }
  /// A number, or a tuple of them, computed in the model where it is symbolic.
  Name size(const Dim& dim);
  Name sizes(const Shape& shape);
  /// Makes the function compute this value, though nothing reads it.
  void keep(const Name& value) { open_.back().kept.push_back(value); }

 private:
  struct Call {
    Name result;
    Name callee;  // a primitive or a function, or empty for a constant
    Names inputs;
    Message more;
  };

  struct Subgraph {
    Name name;
    Names parameters;
    std::vector<Call> calls{};
    Name result{};
    Message more{};
    Name other_arm{};           // of its Switch, which takes the same arguments
    std::set<Name> captured{};  // the outer values that it needs, which become its first parameters
  };

  /// A function that is being written.
  struct Scope {
    std::size_t function;
    std::map<std::string, Name> sizes{};  // by their text
    Names kept{};
  };

  Name fresh(std::string_view kind) { return std::string(kind) + '#' + std::to_string(++count_); }
  Message& graph() { return functions_[open_.back().function].more; }
  Name call(const Name& callee, const Names& inputs, const Message& more = {});
  Name constant(const Message& literal);
  Name function(const Name& name, const Names& parameters, const std::function<Name()>& body);
  Name choose(const Name& condition, const std::function<Name()>& if_true,
              const std::function<Name()>& if_false);
  Name pack(const Names& values);
  Names unpack(const Name& packed, std::size_t count);
  void bind(const Node& node, const ValueIds& values, const Names& names);
  Names write_block(const Block& block);
  Names write_operator(const Node& node);
  Name write_arms(const Node& branch, const Name& index, std::size_t first, std::size_t end);
  Names write_branch(const Node& node);
  Names write_loop(const Node& node);
  Name write_main();
  const Subgraph* function_named(const Name& name) const;
  void find_captures();
  Message encoded(const Subgraph& function) const;

  const Ir& ir_;
  std::deque<Subgraph> functions_;                // the main one first, and each before those within it
  std::map<Name, std::size_t> function_numbers_;  // also by the Switch that gives one
  std::map<Name, std::size_t> owners_;            // by value, the function that has it
  std::vector<Scope> open_;
  std::unordered_map<ValueId, Name> names_;
  std::map<std::string, Name> primitive_names_;  // by their encoding
  Message primitives_;
  std::size_t count_ = 0;
};

using Export = NodeExport<Writer>;

/// Each gives the node's only result, or nothing for a check.
using Exporters = std::map<op::Id, std::function<Name(const Export&)>>;
const Exporters& exporters();

/// Whether MindSpore takes the operator's options as inputs, as it does for all that have a declared
/// signature.
bool is_function_primitive(std::string_view op);

/// Rewrites the graph in the operators, and their forms, that `exporters` can write.
void lower_for_mindir(Ir& ir);

}  // namespace engine::detail::mindir_export
