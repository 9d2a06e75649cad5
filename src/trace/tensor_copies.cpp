// Tensor's copying members. They are no operators, but gradient tapes must follow them.
#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "trace/tape.hpp"

namespace engine {

using namespace detail;

namespace {

Tensor noted_copy(const Tensor& source, Tensor copy) {
  for (const ActiveTape* active = mode().tapes; active != nullptr; active = active->outer)
    active->tape->note(builtin(op::barrier), {&source, 1}, {&copy, 1}, {});
  return copy;
}

}  // namespace

Tensor Tensor::read_only() const { return is_read_only() ? *this : noted_copy(*this, read_only_view(*this)); }

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor Tensor::clone() const { return noted_copy(*this, unobserved_clone(*this)); }

Tensor Tensor::to(Device target) const {
  return is_traced() || device() == target ? *this : noted_copy(*this, on_device(*this, target));
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.type() != type()) fail("cannot copy {} into {}", source.type(), type());
  require_write_access(*this);
  require_writable(shape().sizes(), strides());
  const bool overlaps =
      Extent(type(), strides()).overlaps(data(), Extent(type(), source.strides()), source.data());
  Tape::before_overwriting(*this, source);
  copy_elements(overlaps ? unobserved_clone(source) : source, *this);
}

}  // namespace engine
