#include "engine/ops/creation.hpp"

#include "core/random.hpp"
#include "core/seeded_stream.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"
#include "trace/mode.hpp"
#include "trace/recorder.hpp"

namespace engine {
namespace detail {
namespace {

Op random_op(std::string name, std::string summary, decltype(&fill_uniform) fill) {
  const auto dtypes = [](const OpCall& call) {
    const TensorType wanted{call.attribute<DType>("dtype"), {}};
    return DTypes{common_dtype({&wanted, 1}, Accepts::floats)};
  };
  const auto reference = [fill](KernelRequest& request) {
    return Kernel{[fill, dtype = request.outputs[0].dtype, count = request.outputs[0].count(),
                   seed = request.attribute<std::int64_t>("seed")](const KernelArgs& args) {
      fill(args.outputs[0], dtype, count, SeededStream::reserve(seed, count), 0, 1);
    }};
  };
  return {.name = std::move(name),
          .summary = std::move(summary),
          .inputs = 0,
          .attributes = {required<Shape>("shape"), {"dtype", DType::float32}, {"seed", -1}},
          .has_effect = true,
          .dtypes = dtypes,
          .shapes = [](const OpCall& call) { return Shapes{call.attribute<Shape>("shape")}; },
          .reference = reference,
          .batch =
              [](const BatchCall& call) {
                Attributes attributes = call.attributes;
                attributes.set("shape", with_front(call.size, attributes.get<Shape>("shape")));
                return engine::apply(call.op, {}, attributes);
              }};
}

Kernel arange_kernel(KernelRequest& request) {
  return {[dtype = request.outputs[0].dtype, count = request.outputs[0].count()](const KernelArgs& args) {
    dispatch(dtype, [&]<class T>() {
      for (std::int64_t i = 0; i < count; ++i) args.output<T>()[i] = convert<T>(i);
    });
  }};
}

Kernel sizes_kernel(KernelRequest& request) {
  return {[sizes = request.attribute<Shape>("sizes").sizes()](const KernelArgs& args) {
    std::ranges::copy(sizes, args.output<std::int64_t>());
  }};
}

}  // namespace

Ops creation_ops() {
  return {
      {.name = "arange",
       .summary = "0, 1, ..., count - 1",
       .inputs = 0,
       .attributes = {required<Dim>("count"), {"dtype", DType::int64}},
       .dtypes = [](const OpCall& call) { return DTypes{call.attribute<DType>("dtype")}; },
       .shapes = [](const OpCall& call) { return Shapes{Shape{call.attribute<Dim>("count")}}; },
       .reference = arange_kernel},
      {.name = "sizes_as_tensor",
       .summary = "sizes, which may be symbolic, as an int64 vector",
       .inputs = 0,
       .attributes = {required<Shape>("sizes")},
       .dtypes = [](const OpCall&) { return DTypes{DType::int64}; },
       .shapes = [](const OpCall& call) { return Shapes{Shape{call.attribute<Shape>("sizes").rank()}}; },
       .reference = sizes_kernel},
      random_op("random_uniform", "values uniform in [0, 1), new in each run", fill_uniform),
      random_op("random_normal", "standard normal values, new in each run", fill_normal),
  };
}

}  // namespace detail

using detail::builtin;

Tensor full(const Shape& shape, const TensorLike& value, DType dtype) {
  // A cast always copies, which gives the broadcast value memory of its own.
  return apply_one(builtin<"cast">(), {broadcast_to(value.as(dtype), shape)}, {{"dtype", dtype}});
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor arange(const Dim& count, DType dtype) {
  return apply_one(builtin<"arange">(), {}, {{"count", count}, {"dtype", dtype}});
}

Tensor sizes_as_tensor(const Shape& sizes) {
  return apply_one(builtin<"sizes_as_tensor">(), {}, {{"sizes", sizes}});
}

Shape tensor_as_sizes(const Tensor& sizes) {
  if (!is_integer(sizes.dtype())) detail::fail<TypeError>("sizes must be integers, got {}", sizes.type());
  Shape shape;
  for (const Tensor& marker : detail::measure(cast(sizes, DType::int64))) shape.push_back(marker.dim(0));
  return shape;
}

Tensor random_uniform(const Shape& shape, DType dtype) {
  return apply_one(builtin<"random_uniform">(), {}, {{"shape", shape}, {"dtype", dtype}});
}

Tensor random_normal(const Shape& shape, DType dtype) {
  return apply_one(builtin<"random_normal">(), {}, {{"shape", shape}, {"dtype", dtype}});
}

Tensor dropout(const Located<Tensor>& x, double p) {
  if (!(p >= 0 && p < 1)) detail::fail("dropout: p must be in [0, 1), got {}", p);
  if (p == 0) return x;
  const detail::ExactScope exact;
  return where(random_uniform(x.shape()) < p, 0, x * (1 / (1 - p)));
}

void seed_random(std::uint64_t seed) { detail::seed_random_state(seed); }

}  // namespace engine
