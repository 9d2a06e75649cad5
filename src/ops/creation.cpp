#include "engine/ops/creation.hpp"

#include "core/random.hpp"
#include "core/run_context.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "ops/shaping.hpp"
#include "trace/mode.hpp"
#include "trace/recorder.hpp"

namespace engine {
namespace detail {
namespace {

Op random_op(std::string name, std::string summary, decltype(&fill_uniform) fill) {
  const auto dtypes = [](const OpCall& call) {
    const TensorType wanted{call.attribute(attr::dtype), {}};
    return DTypes{common_dtype({&wanted, 1}, Accepts::floats)};
  };
  const auto reference = [fill](KernelRequest& request) {
    return Kernel{[fill, dtype = request.outputs[0].dtype, count = request.outputs[0].count(),
                   seed = request.attribute(attr::seed)](const KernelArgs& args) {
      fill(args.outputs[0], dtype, count, args.context->reserve_draws(seed, count), 0, 1);
    }};
  };
  return {.name = std::move(name),
          .summary = std::move(summary),
          .inputs = 0,
          .attributes = {required(attr::shape), defaulted(attr::dtype, DType::float32),
                         defaulted(attr::seed, -1)},
          .has_effect = true,
          .dtypes = dtypes,
          .shapes = [](const OpCall& call) { return Shapes{call.attribute(attr::shape)}; },
          .reference = reference,
          .batch =
              [](const BatchCall& call) {
                Attributes attributes = call.attributes;
                attributes.set(attr::shape, with_front(call.size, attributes.get(attr::shape)));
                return engine::apply(call.op, {}, attributes);
              }};
}

Kernel arange_kernel(KernelRequest& request) {
  return {[dtype = request.outputs[0].dtype, count = request.outputs[0].count()](const KernelArgs& args) {
    dispatch(dtype, [&]<class T>() {
      T* output = args.output<T>();
      for (std::int64_t i = 0, end = count; i < end; ++i) output[i] = convert<T>(i);
    });
  }};
}

Kernel sizes_kernel(KernelRequest& request) {
  return {[sizes = request.attribute(attr::sizes).sizes()](const KernelArgs& args) {
    std::ranges::copy(sizes, args.output<std::int64_t>());
  }};
}

}  // namespace

Ops creation_ops() {
  return {
      {.name = "arange",
       .summary = "0, 1, ..., count - 1",
       .inputs = 0,
       .attributes = {required(attr::count), defaulted(attr::dtype, DType::int64)},
       .dtypes = [](const OpCall& call) { return DTypes{call.attribute(attr::dtype)}; },
       .shapes = [](const OpCall& call) { return Shapes{Shape{call.attribute(attr::count)}}; },
       .reference = arange_kernel},
      {.name = "sizes_as_tensor",
       .summary = "sizes, which may be symbolic, as an int64 vector",
       .inputs = 0,
       .attributes = {required(attr::sizes)},
       .dtypes = [](const OpCall&) { return DTypes{DType::int64}; },
       .shapes = [](const OpCall& call) { return Shapes{Shape{call.attribute(attr::sizes).rank()}}; },
       .reference = sizes_kernel},
      random_op("random_uniform", "values uniform in [0, 1), new in each run", fill_uniform),
      random_op("random_normal", "standard normal values, new in each run", fill_normal),
  };
}

}  // namespace detail

using namespace detail;

Tensor full(const Shape& shape, const TensorLike& value, DType dtype) {
  // A cast always copies, which gives the broadcast value memory of its own.
  return apply_one(builtin(op::cast), {broadcast_to(value.as(dtype), shape)}, {attr::dtype(dtype)});
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor arange(const Dim& count, DType dtype) {
  return apply_one(builtin(op::arange), {}, {attr::count(count), attr::dtype(dtype)});
}

Tensor arange(const Dim& start, const Dim& stop, std::int64_t step) {
  if (step == 0) fail("arange: the step cannot be 0");
  return as_scalar(start) + arange(max(-((start - stop) / step), 0)) * step;
}

Tensor linspace(double first, double last, const Dim& count, DType dtype) {
  const ExactScope exact;
  const Tensor steps = arange(count, DType::float64);
  const Tensor gaps = as_scalar(max(count - 1, 1), DType::float64);
  return cast(where(steps == gaps, last, first + steps * ((last - first) / gaps)), dtype);
}

Tensor eye(const Dim& size, DType dtype) { return eye(size, size, dtype); }

Tensor eye(const Dim& rows, const Dim& columns, DType dtype) {
  return cast(unsqueeze(arange(rows), {1}) == arange(columns), dtype);
}

Tensor one_hot(const Located<Tensor>& x, const Dim& classes, DType dtype) {
  if (!is_integer(x.dtype())) fail<TypeError>("one_hot: expected integers, got {}", x.type());
  const Tensor numbers = unsqueeze(cast(x, DType::int64), {-1});
  ensure((numbers >= 0) & (numbers < as_scalar(classes)),
         fmt::format("one_hot: a class is outside [0, {})", classes));
  return cast(numbers == arange(classes), dtype);
}

Tensors meshgrid(const Tensors& vectors) {
  Shape shape;
  for (const Tensor& vector : vectors) {
    if (vector.rank() != 1) fail("meshgrid: expected vectors, got {}", vector.type());
    shape.push_back(vector.dim(0));
  }
  Tensors grids;
  for (const Tensor& vector : vectors) {
    const Shape along = with_axis(Shape(shape.size(), 1), std::ssize(grids), vector.shape());
    grids.push_back(broadcast_to(reshape(vector, along), shape));
  }
  return grids;
}

Tensor full_like(const Located<Tensor>& x, const TensorLike& value) {
  return full(x.shape(), value, x.dtype()).to(x.device());
}

Tensor sizes_as_tensor(const Shape& sizes) {
  return apply_one(builtin(op::sizes_as_tensor), {}, {attr::sizes(sizes)});
}

Shape tensor_as_sizes(const Tensor& sizes) {
  if (!is_integer(sizes.dtype())) fail<TypeError>("sizes must be integers, got {}", sizes.type());
  Shape shape;
  for (const Tensor& marker : measure(cast(sizes, DType::int64))) shape.push_back(marker.dim(0));
  return shape;
}

Tensor random_uniform(const Shape& shape, DType dtype) {
  return apply_one(builtin(op::random_uniform), {}, {attr::shape(shape), attr::dtype(dtype)});
}

Tensor random_normal(const Shape& shape, DType dtype) {
  return apply_one(builtin(op::random_normal), {}, {attr::shape(shape), attr::dtype(dtype)});
}

Tensor dropout(const Located<Tensor>& x, double p) {
  if (!(p >= 0 && p < 1)) fail("dropout: p must be in [0, 1), got {}", p);
  if (p == 0) return x;
  const ExactScope exact;
  return where(random_uniform(x.shape()) < p, 0, x * (1 / (1 - p)));
}

void seed_random(std::uint64_t seed) { seed_random_state(seed); }

}  // namespace engine
