#include "io/json/values.hpp"

#include <cmath>

#include "core/tensor_detail.hpp"
#include "core/text.hpp"
#include "engine/core/checked_cast.hpp"
#include "platform/numbers.hpp"

namespace engine::detail {
namespace {

/// JSON has no infinity or NaN, so those are strings.
double read_real(const Json& json, std::string_view what) {
  if (json.is_number()) return json.get<double>();
  const std::string word = json.is_string() ? lower_case(as_string(json, what)) : "";
  if (word == "nan") return NAN;
  if (word == "inf" || word == "infinity") return INFINITY;
  if (word == "-inf" || word == "-infinity") return -INFINITY;
  reject(json, what, R"(a number, "inf", "-inf" or "nan")");
}

template <class Real>
std::string write_real(Real value) {
  if (!std::isfinite(value)) return std::isnan(value) ? "\"nan\"" : value > 0 ? "\"inf\"" : "\"-inf\"";
  // A float's shortest text is read back through a double, which in rare cases rounds differently.
  const double read_back = parse_double(fmt::to_string(value)).value_or(0);
  return Json(static_cast<Real>(read_back) == value ? read_back : value).dump();
}

bool read_bool(const Json& json, std::string_view what) {
  if (json.is_boolean()) return json.get<bool>();
  if (json != 0 && json != 1) reject(json, what, "true or false");
  return json == 1;
}

/// In the widest type of its kind, which holds whatever JSON can say.
template <class Wide>
Wide read_element(const Json& json) {
  if constexpr (std::is_same_v<Wide, bool>) {
    return read_bool(json, "an element");
  } else if constexpr (std::is_same_v<Wide, double>) {
    return read_real(json, "an element");
  } else if constexpr (std::is_same_v<Wide, std::int64_t>) {
    return as_integer(json, "an element");
  } else {
    if (json.is_number_unsigned()) return json.get<Wide>();
    return checked_cast(Tensor::scalar(as_integer(json, "an element")), DType::uint64).item<Wide>();
  }
}

Dim read_dim(const Json& json) {
  return json.is_string() ? Dim::parse(as_string(json, "a size")) : Dim(as_integer(json, "a size"));
}
std::string write_dim(const Dim& dim) {
  return dim.is_static() ? to_string(dim) : json_string(to_string(dim));
}

void collect_elements(const Json& json, const Ints& sizes, std::size_t axis,
                      std::vector<const Json*>& elements) {
  if (axis == sizes.size()) return elements.push_back(&json);
  if (!json.is_array() || std::cmp_not_equal(json.size(), sizes[axis]))
    fail<FileError>("the rows of \"data\" differ in length");
  for (const Json& item : json) collect_elements(item, sizes, axis + 1, elements);
}

Tensor from_elements(const std::vector<const Json*>& elements, const TensorType& type) {
  validate(type);
  if (type.shape.count() != elements.size())
    fail<FileError>("the shape {} needs {} values, got {}", type.shape, type.shape.count(), elements.size());
  const auto read_as = [&]<class Wide>(Wide) {
    const Tensor wide = Tensor::empty(type.shape, dtype_of<Wide>);
    std::ranges::transform(elements, static_cast<Wide*>(wide.data()),
                           [](const Json* element) { return read_element<Wide>(*element); });
    return checked_cast(wide, type.dtype);
  };
  if (is_floating(type.dtype)) return read_as(double{});
  if (type.dtype == DType::boolean) return read_as(bool{});
  return type.dtype == DType::uint64 ? read_as(std::uint64_t{}) : read_as(std::int64_t{});
}

}  // namespace

std::span<const Json> items_of(const Json& json) {
  return json.is_array() ? std::span(as_array(json, "")) : std::span(&json, 1);
}

void allow_keys(const Json& json, std::string_view what, std::initializer_list<std::string_view> keys) {
  for (const auto& [key, value] : as_object(json, what)) {
    if (std::ranges::count(keys, key) == 0)
      fail<FileError>("{} has no key \"{}\"; its keys are {}", what, key, join(keys));
  }
}

DType read_dtype(const Json& object) {
  return object.contains("dtype") ? parse_dtype(as_string(member(object, "dtype"), "\"dtype\""))
                                  : DType::float32;
}

Shape read_shape(const Json& json) {
  Shape shape;
  for (const Json& size : items_of(json)) shape.push_back(read_dim(size));
  return shape;
}

Tensor read_number(const Json& json, DType dtype) { return from_elements({&json}, {dtype, {}}); }

Tensor read_tensor(const Json& json) {
  allow_keys(json, "a constant", {"dtype", "shape", "data"});
  const Json& data = member(json, "data");
  Ints nesting;
  for (const Json* level = &data; level != nullptr && level->is_array();
       level = level->empty() ? nullptr : &level->front()) {
    if (nesting.size() == max_rank) fail<FileError>("\"data\" nests deeper than {}", max_rank);
    nesting.push_back(std::ssize(*level));
  }
  std::vector<const Json*> elements;
  collect_elements(data, nesting, 0, elements);
  const Shape shape = json.contains("shape") ? read_shape(member(json, "shape")) : Shape(nesting);
  if (nesting.size() > 1 && shape != Shape(nesting))
    fail<FileError>("\"data\" has the shape {}, not {}", nesting, shape);
  return from_elements(elements, {read_dtype(json), shape});
}

Attribute read_attribute(const Json& json, const std::string& name, const Attribute& sample) {
  const std::string what = fmt::format("the attribute \"{}\"", name);
  const auto read = [&]<class T>(const T&) -> Attribute {
    T value{};
    if constexpr (std::is_same_v<T, bool>) value = read_bool(json, what);
    if constexpr (std::is_same_v<T, std::int64_t>) value = as_integer(json, what);
    if constexpr (std::is_same_v<T, double>) value = read_real(json, what);
    if constexpr (std::is_same_v<T, std::string>) value = as_string(json, what);
    if constexpr (std::is_same_v<T, DType>) value = parse_dtype(as_string(json, what));
    if constexpr (std::is_same_v<T, Dim>) value = read_dim(json);
    if constexpr (std::is_same_v<T, Shape>) value = read_shape(json);
    for ([[maybe_unused]] const Json& item : items_of(json)) {
      if constexpr (std::is_same_v<T, Ints>) value.push_back(as_integer(item, what));
      if constexpr (std::is_same_v<T, Strings>) value.push_back(as_string(item, what));
    }
    return value;
  };
  return std::visit(read, sample);
}

std::string write_shape(const Shape& shape) { return fmt::format("[{}]", join(shape, write_dim)); }

std::string write_tensor(const Tensor& tensor) {
  const Tensor dense = dense_on_cpu(tensor);
  const std::string data = dispatch(tensor.dtype(), [&]<class T>() {
    return join(std::span(static_cast<const T*>(dense.data()), dense.count()), [](T element) {
      if constexpr (is_floating(dtype_of<T>)) {
        return write_real<Computed<T>>(element);
      } else {
        return fmt::format("{}", element);
      }
    });
  });
  return fmt::format(R"({{"dtype": "{}", "shape": {}, "data": [{}]}})", tensor.dtype(), tensor.shape(), data);
}

std::string write_attribute(const Attribute& attribute) {
  const auto write = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, double>)
      return write_real(value);
    else if constexpr (std::is_same_v<T, std::string>)
      return json_string(value);
    else if constexpr (std::is_same_v<T, DType>)
      return json_string(to_string(value));
    else if constexpr (std::is_same_v<T, Dim>)
      return write_dim(value);
    else if constexpr (std::is_same_v<T, Shape>)
      return write_shape(value);
    else if constexpr (std::is_same_v<T, Strings>)
      return fmt::format("[{}]", join(value, json_string));
    else
      return fmt::format("{}", value);
  };
  return std::visit(write, attribute);
}

}  // namespace engine::detail
