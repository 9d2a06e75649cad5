// A graph has no strings. Text is held as indices into a list of labels, which follows the value through the
// operators that only move it.
#pragma once

#include "io/onnx/converter.hpp"
#include "io/onnx/model.hpp"

namespace engine::detail::onnx {

inline Labels labels_from(std::span<const std::string_view> texts) {
  return std::make_shared<Strings>(texts.begin(), texts.end());
}

/// All the texts that the model's encoders know, for its inputs.
Labels known_texts(Model& model);

/// Makes the texts among the items indices into one list, and returns that.
Labels unify_labels(Items& items);

/// `find_in`, for numbers or for texts.
Tensor find_item(const Item& keys, const Item& x, const Tensor& values = {});

}  // namespace engine::detail::onnx
