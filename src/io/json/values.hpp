// Tensors, shapes and attributes as they stand in a JSON graph.
#pragma once

#include "engine/core/tensor.hpp"
#include "engine/graph/attributes.hpp"
#include "io/json/json.hpp"

namespace engine::detail {

/// An array's items; anything else stands for an array of one.
std::span<const Json> items_of(const Json& json);

/// Throws unless `json` is an object with no other keys, so that a misspelt one is not ignored.
void allow_keys(const Json& json, std::string_view what, std::initializer_list<std::string_view> keys);

/// Its "dtype" member, float32 if there is none.
DType read_dtype(const Json& object);
Shape read_shape(const Json& json);
Tensor read_number(const Json& json, DType dtype);
Tensor read_tensor(const Json& json);
/// An attribute of the same kind as `sample`.
Attribute read_attribute(const Json& json, const std::string& name, const Attribute& sample);

std::string write_shape(const Shape& shape);
std::string write_tensor(const Tensor& tensor);
std::string write_attribute(const Attribute& attribute);

}  // namespace engine::detail
