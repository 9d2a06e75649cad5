// With two exceptions, an attribute's name has the same type in every operator of ONNX.
#include "io/onnx/proto.hpp"

namespace engine::detail::onnx {
namespace {

using enum AttributeKind;

/// Any other name is an integer's.
const std::map<std::string_view, AttributeKind>& kinds_by_name() {
  static const auto* const kinds = [] {
    auto* table = new std::map<std::string_view, AttributeKind>;
    const auto add = [&](AttributeKind kind, std::initializer_list<std::string_view> names) {
      for (const std::string_view name : names) table->emplace(name, kind);
    };
    add(real, {"alpha",    "beta",  "bias",  "clip", "cubic_coeff_a", "epsilon",       "extrapolation_value",
               "gamma",    "high",  "lambd", "low",  "max",           "mean",          "min",
               "momentum", "ratio", "scale", "seed", "softcap",       "spatial_scale", "value_float"});
    add(text, {"activation", "approximate", "auto_pad", "coordinate_transformation_mode", "direction",
               "equation", "keep_aspect_ratio_policy", "mode", "nearest_mode", "padding_mode", "reduction",
               "round_mode", "update_rule"});
    add(reals, {"activation_alpha", "activation_beta", "scales", "value_floats", "weights"});
    add(integers, {"axes",
                   "dilations",
                   "directions",
                   "ends",
                   "kernel_shape",
                   "ngram_counts",
                   "ngram_indexes",
                   "output_padding",
                   "output_shape",
                   "pads",
                   "perm",
                   "pool_int64s",
                   "pooled_shape",
                   "scan_input_axes",
                   "scan_input_directions",
                   "scan_output_axes",
                   "scan_output_directions",
                   "shape",
                   "split",
                   "starts",
                   "strides",
                   "value_ints"});
    add(texts, {"activations", "pool_strings"});
    add(graph, {"body", "else_branch", "then_branch"});
    add(tensor, {"value"});
    add(sparse_tensor, {"sparse_value"});
    add(type, {"type"});
    return table;
  }();
  return *kinds;
}

AttributeKind expected_kind(std::string_view op_type, std::string_view name) {
  if (op_type == "Pad" && name == "value") return real;
  if (op_type == "Dropout" && name == "seed") return integer;
  const auto found = kinds_by_name().find(name);
  return found != kinds_by_name().end() ? found->second : integer;
}

std::string_view describe(AttributeKind kind) {
  switch (kind) {
    case real: return "a float";
    case integer: return "an integer";
    case text: return "a string";
    case tensor: return "a tensor";
    case graph: return "a graph";
    case reals: return "a list of floats";
    case integers: return "a list of integers";
    case texts: return "a list of strings";
    case sparse_tensor: return "a sparse tensor";
    case type: return "a type";
  }
  return "another type";
}

}  // namespace

void check_attribute(std::string_view op_type, std::string_view name, const AttributeProto& attribute) {
  const AttributeKind expected = expected_kind(op_type, name);
  for (const AttributeKind kind : attribute.kinds) {
    if (kind != expected)
      fail<FileError>("its attribute '{}' must be {}, got {}", name, describe(expected), describe(kind));
  }
}

}  // namespace engine::detail::onnx
