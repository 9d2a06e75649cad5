#include "engine/core/checked_cast.hpp"

#include <cmath>
#include <optional>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"

namespace engine {

using namespace detail;

namespace {

/// Exact, although no type holds every 64-bit integer and every float.
template <class A, class B>
bool is_same_number(A a, B b) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    return std::cmp_equal(+a, +b);
  } else if constexpr (std::is_integral_v<B>) {
    return is_same_number(b, a);
  } else {
    // Rounding the integer may reach one more than its type holds.
    return static_cast<B>(a) == b && b < std::ldexp(B{1}, std::numeric_limits<A>::digits) &&
           static_cast<A>(b) == a;
  }
}

template <class To, class From>
bool fits(From value) {
  if constexpr (is_floating(dtype_of<From>) && is_floating(dtype_of<To>)) {
    return std::isfinite(static_cast<Computed<To>>(convert<To>(value))) || !std::isfinite(value);
  } else {
    return is_same_number(static_cast<Computed<To>>(convert<To>(value)), static_cast<Computed<From>>(value));
  }
}

/// The position of the first element that does not fit, in row-major order.
std::optional<std::int64_t> first_misfit(const Tensor& data, DType dtype) {
  if (data.dtype() == dtype) return std::nullopt;
  const Tensor dense = dense_on_cpu(data);
  const std::int64_t count = dense.count();
  const std::int64_t position = dispatch(data.dtype(), [&]<class From>() {
    const auto* first = static_cast<const From*>(dense.data());
    return dispatch(dtype, [&]<class To>() {
      return std::find_if(first, first + count, [](From value) { return !fits<To, Computed<From>>(value); }) -
             first;
    });
  });
  return position < count ? std::optional(position) : std::nullopt;
}

std::string describe_element(const Tensor& data, std::int64_t position) {
  const Tensor dense = dense_on_cpu(data);
  const std::string value = dispatch(data.dtype(), [&]<class T>() {
    return fmt::to_string(+static_cast<Computed<T>>(static_cast<const T*>(dense.data())[position]));
  });
  Ints index = data.shape().sizes();
  for (std::size_t axis = index.size(); axis-- > 0;)
    position /= std::exchange(index[axis], position % index[axis]);
  return index.empty() ? value : fmt::format("the value {} at {}", value, index);
}

}  // namespace

bool fits_in(const Tensor& data, DType dtype) { return !first_misfit(data, dtype); }

Tensor checked_cast(const Tensor& data, DType dtype) {
  if (const std::optional<std::int64_t> position = first_misfit(data, dtype))
    fail("{} does not fit in {}", describe_element(data, *position), dtype);
  return data.dtype() == dtype ? data : on_device(cast_on_cpu(data, dtype), data.device());
}

}  // namespace engine
