// Everything that differs between oneDNN 2.6 and 3.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace engine::onednn {

using Layout = dnnl::memory::desc;

const dnnl::engine& cpu();

#if DNNL_VERSION_MAJOR >= 3

using Pooling = dnnl::pooling_forward;
using PoolingBackward = dnnl::pooling_backward;
using Softmax = dnnl::softmax_forward;

/// An empty description means that oneDNN has no such kernel.
template <class Primitive, class... Arguments>
typename Primitive::primitive_desc describe(const dnnl::primitive_attr& attributes,
                                            const Arguments&... arguments) {
  return {cpu(), arguments..., attributes, true};
}

template <class Primitive, class Forward, class... Arguments>
typename Primitive::primitive_desc describe_backward(const dnnl::primitive_attr& attributes,
                                                     const Forward& forward, const Arguments&... arguments) {
  return {cpu(), arguments..., forward, attributes, true};
}

template <class Norm>
auto describe_norm(const dnnl::primitive_attr& attributes, dnnl::prop_kind kind, const Layout& data,
                   float epsilon, dnnl::normalization_flags flags) {
  return describe<Norm>(attributes, kind, data, data, epsilon, flags);
}

template <class Norm, class Forward>
auto describe_norm_backward(const dnnl::primitive_attr& attributes, const Forward& forward,
                            const Layout& data, float epsilon, dnnl::normalization_flags flags) {
  return describe_backward<Norm>(attributes, forward, dnnl::prop_kind::backward, data, data, data, epsilon,
                                 flags);
}

inline void append_activation(dnnl::post_ops& steps, dnnl::algorithm kind, float alpha) {
  steps.append_eltwise(kind, alpha, 0);
}

inline void take_source_zero_point(dnnl::primitive_attr& attributes) {
  attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
}

#else

using Pooling = dnnl::pooling_v2_forward;
using PoolingBackward = dnnl::pooling_v2_backward;
using Softmax = dnnl::softmax_v2_forward;

template <class Primitive, class... Arguments>
typename Primitive::primitive_desc describe(const dnnl::primitive_attr& attributes,
                                            const Arguments&... arguments) {
  return {typename Primitive::desc(arguments...), attributes, cpu(), true};
}

template <class Primitive, class Forward, class... Arguments>
typename Primitive::primitive_desc describe_backward(const dnnl::primitive_attr& attributes,
                                                     const Forward& forward, const Arguments&... arguments) {
  return {typename Primitive::desc(arguments...), attributes, cpu(), forward, true};
}

template <class Norm>
auto describe_norm(const dnnl::primitive_attr& attributes, dnnl::prop_kind kind, const Layout& data,
                   float epsilon, dnnl::normalization_flags flags) {
  return describe<Norm>(attributes, kind, data, epsilon, flags);
}

template <class Norm, class Forward>
auto describe_norm_backward(const dnnl::primitive_attr& attributes, const Forward& forward,
                            const Layout& data, float epsilon, dnnl::normalization_flags flags) {
  return describe_backward<Norm>(attributes, forward, dnnl::prop_kind::backward, data, data, epsilon, flags);
}

inline void append_activation(dnnl::post_ops& steps, dnnl::algorithm kind, float alpha) {
  steps.append_eltwise(1, kind, alpha, 0);
}

inline void take_source_zero_point(dnnl::primitive_attr& attributes) {
  attributes.set_zero_points(DNNL_ARG_SRC, 0, {DNNL_RUNTIME_S32_VAL});
}

#endif

}  // namespace engine::onednn
