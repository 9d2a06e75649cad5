// With a few exceptions, an attribute's name has the same type in every operator of ONNX.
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

    // Those of com.microsoft.
    add(real, {"activation_gamma", "k_norm_epsilon", "mask_filter_value", "q_norm_epsilon", "qk_norm_epsilon",
               "swiglu_limit"});
    add(text, {"activation_type", "k_quant_type", "metric", "v_quant_type"});
    add(reals, {"activation_params"});
    add(integers, {"qkv_hidden_sizes"});

    // Those of ai.onnx.ml.
    add(real, {"default_float", "replaced_value_float", "threshold"});
    add(text, {"aggregate_function", "default_string", "kernel_type", "norm", "post_transform"});
    add(reals, {"base_values", "class_weights", "coefficients", "imputed_value_floats", "intercepts",
                "kernel_params", "keys_floats", "nodes_values", "offset", "prob_a", "prob_b", "rho",
                "support_vectors", "target_weights", "values_floats"});
    add(integers, {"cats_int64s",          "class_ids",
                   "class_nodeids",        "class_treeids",
                   "classlabels_int64s",   "classlabels_ints",
                   "imputed_value_int64s", "inputdimensions",
                   "keys_int64s",          "leaf_targetids",
                   "nodes_falseleafs",     "nodes_falsenodeids",
                   "nodes_featureids",     "nodes_missing_value_tracks_true",
                   "nodes_nodeids",        "nodes_treeids",
                   "nodes_trueleafs",      "nodes_truenodeids",
                   "target_ids",           "target_nodeids",
                   "target_treeids",       "tree_roots",
                   "values_int64s",        "vectors_per_class"});
    add(texts, {"cats_strings", "classlabels_strings", "keys_strings", "nodes_modes", "values_strings"});
    add(tensor, {"base_values_as_tensor", "class_weights_as_tensor", "default_tensor", "keys_tensor",
                 "leaf_weights", "membership_values", "nodes_splits", "nodes_values_as_tensor",
                 "target_weights_as_tensor", "values_tensor"});
    return table;
  }();
  return *kinds;
}

AttributeKind expected_kind(std::string_view op_type, std::string_view name) {
  if (op_type == "Pad" && name == "value") return real;
  if (op_type == "Dropout" && name == "seed") return integer;
  if (op_type == "Scaler" && name == "scale") return reals;
  if (op_type.ends_with("GroupNorm") && name == "activation") return integer;
  if ((op_type == "FusedGemm" || op_type == "MoE") &&
      (name == "activation_alpha" || name == "activation_beta"))
    return real;
  if (op_type == "TreeEnsemble" && (name == "aggregate_function" || name == "post_transform")) return integer;
  if (op_type == "TreeEnsemble" && name == "nodes_modes") return tensor;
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
