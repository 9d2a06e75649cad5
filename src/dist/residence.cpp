#include "dist/residence.hpp"

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "dist/passes.hpp"
#include "engine/dist/parallel.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

bool has_residence(const Tensor& variable) { return variable_of(variable).keeper_notes.has_value(); }

std::string quoted_name(const Tensor& variable) { return fmt::format("'{}'", variable_of(variable).name); }

/// A rank that keeps nothing does not even initialise a lazy parameter.
Tensor cut_out(const Tensor& whole, const Layout& layout) {
  const RecorderScope eager(nullptr);
  return unobserved_clone(redistribute(whole, whole.type(), Layout::whole(whole.shape()), layout, {}));
}

Tensor gathered(const Tensor& piece, const TensorType& type, const Layout& layout) {
  const RecorderScope eager(nullptr);
  return redistribute(on_cpu(piece), type, layout, Layout::whole(type.shape), quoted_name(piece))
      .contiguous();
}

void hand_to_piece(const Tensor& whole, const Tensor& piece, const Layout& layout);

/// The whole has the elements, in `memory` unless it has been relocated.
void hand_to_whole(const WeakTensor& whole, const Tensor& memory, const WeakTensor& piece,
                   const Layout& layout) {
  release(piece.lock(), [=] {
    const Tensor source = whole.lock();
    Tensor elements = cut_out(source.defined() ? source : memory, layout);
    if (source.defined()) hand_to_piece(source, piece.lock(), layout);
    return elements;
  });
}

void hand_to_piece(const Tensor& whole, const Tensor& piece, const Layout& layout) {
  release(whole, [self = WeakTensor(whole), type = whole.type(), piece, layout] {
    Tensor memory = gathered(piece, type, layout);
    variable_of(self.lock()).assign_elsewhere = nullptr;
    hand_to_whole(self, memory, WeakTensor(piece), layout);
    return memory;
  });
  variable_of(whole).assign_elsewhere = [piece, layout](const Tensor& value) {
    piece.copy_from(cut_out(value, layout));
  };
}

const Residence& leading_residence(const Tensor& variable) {
  const Residence& own = residence_of(variable);
  return own.weight.defined() ? residence_of(own.weight) : own;
}

}  // namespace

Residence& residence_of(const Tensor& variable) {
  link_distribution();
  std::any& notes = variable_of(variable).keeper_notes;
  return notes.has_value() ? std::any_cast<Residence&>(notes) : notes.emplace<Residence>();
}

std::optional<Layout> layout_of(const Tensor& variable) {
  if (!has_residence(variable)) return std::nullopt;
  const Residence& own = residence_of(variable);
  if (own.layout || !own.weight.defined()) return own.layout;
  std::optional<Layout> layout = residence_of(own.weight).layout;
  if (layout && own.weight.shape() != variable.shape()) layout->cuts = Layout::whole(variable.shape()).cuts;
  return layout;
}

bool is_served(const Tensor& variable) {
  return has_residence(variable) && leading_residence(variable).is_served;
}

bool is_layerwise(const Tensor& variable) {
  if (!has_residence(variable) || !leading_residence(variable).is_layerwise) return false;
  const Tensor& weight = residence_of(variable).weight;
  return !weight.defined() || weight.shape() == variable.shape();
}

void set_layout(const Tensor& variable, const Layout& layout, bool is_served) {
  Residence& residence = residence_of(variable);
  if (residence.layout != layout && residence.piece.defined()) {
    variable.data();
    residence.piece = {};
  }
  residence.layout = layout;
  residence.is_served = is_served;
}

Tensor piece_of(const Tensor& variable, const Layout& layout) {
  Residence& residence = residence_of(variable);
  if (!residence.piece.defined()) {
    residence.layout = layout;
    residence.piece =
        Parameter(on_device(cut_out(variable, layout), variable.device()), variable_of(variable).name);
    hand_to_piece(variable, residence.piece, layout);
  }
  return residence.piece;
}

bool is_in_pieces(const Tensor& variable) {
  return static_cast<bool>(variable_of(variable).assign_elsewhere);
}

void agree_on(const Tensor& variable) {
  Residence& residence = residence_of(variable);
  const bool has_owner = layout_of(variable).value_or(Layout()).owner >= 0;
  if (std::exchange(residence.is_agreed, true) || has_owner || residence.is_layerwise ||
      residence.weight.defined())
    return;
  const RecorderScope eager(nullptr);
  variable.copy_from(dist::broadcast(on_cpu(variable), 0, dist::Group().labelled(quoted_name(variable))));
}

}  // namespace detail

using namespace detail;

Tensor dist::gather_parameter(const Parameter& parameter) {
  if (!is_in_pieces(parameter)) return unobserved_clone(parameter);
  const Residence& residence = residence_of(parameter);
  return gathered(residence.piece, parameter.type(), *residence.layout);
}

void dist::set_layerwise_parallel(const Parameter& parameter) {
  if (parameter.rank() == 0)
    fail("set_layerwise_parallel: '{}' has no axis along which the ranks' values could be joined",
         parameter.name());
  residence_of(parameter).is_layerwise = true;
  variable_of(parameter).revision->edit();
}

}  // namespace engine
