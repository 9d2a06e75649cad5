// The operators of ai.onnx.ml that prepare features, or name results.
#include "engine/ops/debug.hpp"
#include "io/onnx/classical.hpp"
#include "io/onnx/labels.hpp"
#include "ops/formulas.hpp"

namespace engine::detail::onnx {
namespace {

Tensor convert_scaler(Call& call) {
  Tensor x = call[0].dtype() == DType::float64 ? call[0] : cast(call[0], DType::float32);
  if (const Tensor offset = call.reals("offset"); offset.defined()) x = x - offset;
  if (const Tensor scale = call.reals("scale"); scale.defined()) x = x * scale;
  return cast(x, DType::float32);
}

Tensor convert_normalizer(Call& call) {
  const Tensor x = cast(call[0], DType::float32);
  const std::string_view norm = call.choice("norm", {"MAX", "L1", "L2"});
  const Tensor divisor = norm == "MAX"  ? amax(x, {-1}, true)
                         : norm == "L1" ? sum(abs(x), {-1}, true)
                                        : norm_from_powers(sum(square(x), {-1}, true), 2);
  return x / where(divisor == 0, 1, divisor);
}

Tensor convert_imputer(Call& call) {
  const Tensor& x = call[0];
  const double real = call.real("replaced_value_float", 0);
  const std::int64_t whole = call.integer("replaced_value_int64", 0);
  const Tensor is_missing = !is_floating(x.dtype()) ? cast(x, DType::int64) == whole
                            : std::isnan(real)      ? is_nan(x)
                                                    : x == real;
  return where(is_missing, cast(listed(call, "imputed_value").tensor, x.dtype()), x);
}

Tensor convert_one_hot_encoder(Call& call) {
  const Item categories = listed(call, "cats");
  const std::int64_t count = categories.tensor.count();
  const Tensor found = unsqueeze(
      find_item(categories, call.item(0).labels ? call.item(0) : cast(call[0], DType::int64)), {-1});
  if (!call.flag("zeros", true)) ensure(found < count, "a value is none of the encoder's categories");
  return scatter_elements(broadcast_to(Tensor::scalar(0.0F), with_axis(found.shape(), -1, {count})),
                          minimum(found, count - 1), cast(found < count, DType::float32), -1);
}

Item mapped(Call& call, const Item& keys, const Item& values) {
  if (keys.tensor.count() != values.tensor.count()) fail<FileError>("its keys and values differ in number");
  const AttributeProto* text = call.attribute("default_string");
  const std::array<std::string_view, 1> unused{text != nullptr ? text->text : "_Unused"};
  const Tensor real = Tensor::scalar(call.real("default_float", -0.0));
  const Tensor whole = Tensor::scalar(call.integer("default_int64", -1));
  const DType dtype = values.tensor.dtype();
  Items parts{values, call.attribute("default_tensor") ? call.tensor("default_tensor")
                      : values.labels                  ? Item(as_scalar(0), labels_from(unused))
                                                       : Item(is_floating(dtype) ? real : whole)};
  if (bool(parts[0].labels) != bool(parts[1].labels))
    fail<FileError>("only one of its values and its default is text");
  const Labels labels = unify_labels(parts);
  return {find_item(keys, call.item(0),
                    concat({flatten(parts[0].tensor), reshape(cast(parts[1].tensor, dtype), {1})})),
          labels};
}

Item convert_category_mapper(Call& call) {
  const Item numbers = as_vector(call.required("cats_int64s").integers);
  const Item texts = as_texts(call.required("cats_strings").texts);
  return call.item(0).labels ? mapped(call, texts, numbers) : mapped(call, numbers, texts);
}

Tensor convert_array_feature_extractor(Call& call) {
  const Tensor picked = gather(call[0], flatten(call[1]), -1);
  return call[0].rank() == 1 ? unsqueeze(picked, {0}) : picked;
}

Tensor convert_feature_vectorizer(Call& call) {
  const Ints widths = call.required("inputdimensions").integers;
  Tensors parts = call.inputs();
  if (widths.size() != parts.size()) fail<FileError>("it needs a width for each input, got {}", widths);
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] = with_length(cast(as_rows(parts[i]), DType::float32), 1, widths[i]);
  return concat(parts, 1);
}

Item convert_zip_map(Call& call) {
  const Item classes = listed(call, "classlabels");
  const Tensor scores = cast(as_rows(call[0]), DType::float32);
  if (differ(scores.dim(1), classes.tensor.count()))
    fail("{} labels do not fit the scores {}", classes.tensor.count(), scores.type());
  if (classes.labels) return {scores, classes.labels};
  const auto names = std::make_shared<Strings>();
  for (const std::int64_t number : classes.tensor.to_vector<std::int64_t>())
    names->push_back(fmt::to_string(number));
  return {scores, names};
}

}  // namespace

Item as_texts(std::span<const std::string_view> texts) {
  const RecorderScope eager(nullptr);
  return {arange(texts.size()), labels_from(texts)};
}

Item listed(Call& call, std::string_view stem) {
  Item found;
  for (const std::string_view suffix : {"_strings", "_int64s", "_ints", "_floats", "_tensor"}) {
    const std::string name = fmt::format("{}{}", stem, suffix);
    const AttributeProto* list = call.attribute(name);
    if (list == nullptr) continue;
    const Item item = suffix == "_strings"  ? as_texts(list->texts)
                      : suffix == "_tensor" ? call.tensor(name)
                      : suffix == "_floats" ? Item(as_vector(list->reals))
                                            : Item(as_vector(list->integers));
    if (!found.is_given() || found.tensor.count() == 0) found = item;
  }
  if (!found.is_given() || found.tensor.is_traced()) fail<FileError>("it has no list of {}", stem);
  return found;
}

Tensor as_rows(const Tensor& x) { return x.rank() < 2 ? reshape(x, {1, x.shape().count()}) : flatten(x, 1); }

Converters encoder_converters() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", convert_array_feature_extractor},
      {"ai.onnx.ml.Binarizer",
       [](Call& call) { return cast(call[0] > call.real("threshold", 0), call[0].dtype()); }},
      {"ai.onnx.ml.CategoryMapper", convert_category_mapper},
      {"ai.onnx.ml.FeatureVectorizer", convert_feature_vectorizer},
      {"ai.onnx.ml.Imputer", convert_imputer},
      {"ai.onnx.ml.LabelEncoder",
       [](Call& call) { return mapped(call, listed(call, "keys"), listed(call, "values")); }},
      {"ai.onnx.ml.Normalizer", convert_normalizer},
      {"ai.onnx.ml.OneHotEncoder", convert_one_hot_encoder},
      {"ai.onnx.ml.Scaler", convert_scaler},
      {"ai.onnx.ml.ZipMap", convert_zip_map},
  };
}

}  // namespace engine::detail::onnx
