#pragma once

#include <deque>
#include <unordered_map>

#include "io/onnx/proto.hpp"

namespace engine::detail::onnx {

/// A file, parsed and made ready to be traced any number of times: its graphs have their `weights`, and their
/// nodes in an order in which they can run.
class Model : public ModelProto {
 public:
  explicit Model(const std::filesystem::path& path) : Model(TensorDecoder(path)) {}

  /// Null unless the node calls one of the model's functions.
  const FunctionProto* function_for(const NodeProto& node) const;
  /// Apart from parsing, so that what is unsupported can be reported first.
  void prepare();
  /// A loop's body may be traced several times, and must have the same tensors in each.
  const Decoded& decoded(std::string_view message);
  /// A name that lives as long as the file's own.
  std::string_view keep(std::string name) { return added_names_.emplace_back(std::move(name)); }

 private:
  explicit Model(TensorDecoder decoder)
      : ModelProto(parse_model(decoder.bytes())), decoder_(std::move(decoder)) {}
  void read_weights(GraphProto& owner);

  TensorDecoder decoder_;
  std::unordered_map<const char*, Decoded> decoded_;
  std::deque<std::string> added_names_;
};

/// Hands out names that differ from one another, and from those of the main graph's values.
class UniqueNames {
 public:
  explicit UniqueNames(const GraphProto& main);
  /// `wanted` or, if that is taken, `wanted.1`, `wanted.2` and so on.
  std::string operator()(std::string_view wanted);

 private:
  std::unordered_map<std::string, int> repeats_;
};

/// How often the graph and its subgraphs read each name.
std::unordered_map<std::string_view, std::size_t> count_uses(const GraphProto& graph);

}  // namespace engine::detail::onnx
