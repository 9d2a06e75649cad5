#include "core/tensor_text.hpp"

#include <ostream>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/core/tensor.hpp"

namespace engine {
namespace {

constexpr std::int64_t max_elements_shown_whole = 1000;
constexpr std::int64_t edge_items = 3;

class ElementPrinter {
 public:
  explicit ElementPrinter(const Tensor& tensor)
      : tensor_(tensor), elides_(tensor.count() > max_elements_shown_whole) {}

  std::string text() {
    if (tensor_.count() == 0) return "[]";
    print(0, 0);  // the first pass finds the column width
    text_.clear();
    print(0, 0);
    return text_;
  }

 private:
  std::string element(std::int64_t offset) const {
    return dispatch(tensor_.dtype(), [&]<class T>() -> std::string {
      const Computed<T> value = static_cast<const T*>(tensor_.data())[offset];
      if constexpr (std::is_same_v<T, bool>) {
        return value ? "True" : "False";
      } else if constexpr (is_floating(dtype_of<T>)) {
        return fmt::format("{:.{}e}", value, HalfFloat<T> ? 4 : 8);
      } else {
        return fmt::to_string(+value);
      }
    });
  }

  void print(std::size_t axis, std::int64_t offset) {
    if (axis == tensor_.rank()) {
      const std::string item = element(offset);
      width_ = std::max(width_, item.size());
      text_.append(width_ - item.size(), ' ').append(item);
      return;
    }
    const std::int64_t size = tensor_.shape()[axis].value();
    const std::string separator = axis + 1 == tensor_.rank() ? ", " : fmt::format(",\n{:{}}", "", axis + 1);
    text_ += '[';
    for (std::int64_t i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (elides_ && i == edge_items && size > 2 * edge_items) {
        text_.append("...").append(separator);
        i = size - edge_items;
      }
      print(axis + 1, offset + i * tensor_.strides()[axis]);
    }
    text_ += ']';
  }

  const Tensor& tensor_;
  bool elides_;
  std::size_t width_ = 0;
  std::string text_;
};

}  // namespace

std::string detail::capitalized_name(DType dtype) {
  std::string name(to_string(dtype));
  const std::size_t capitals = is_unsigned(dtype) || dtype == DType::bfloat16 ? 2 : 1;
  for (std::size_t i = 0; i < capitals; ++i) name[i] = static_cast<char>(name[i] - 'a' + 'A');
  return name;
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "Tensor(undefined)";
  const std::string dtype = detail::capitalized_name(tensor.dtype());
  if (tensor.is_traced()) return fmt::format("Tensor(shape={}, dtype={}, traced)", tensor.shape(), dtype);
  return fmt::format("Tensor(shape={}, dtype={}, value={}{})", tensor.shape(), dtype,
                     tensor.rank() >= 2 ? '\n' : ' ', ElementPrinter(detail::on_cpu(tensor)).text());
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

}  // namespace engine
