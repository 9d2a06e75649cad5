// A parameter that lies on several ranks keeps its type, but gives its memory up to a second variable: this
// rank's piece. Only one of the two has the elements at a time, and reading the other brings them over, so
// any code can still use the parameter if all ranks do.
#pragma once

#include "dist/layout.hpp"
#include "engine/ops/parameter.hpp"

namespace engine::detail {

struct Residence {
  /// As it was asked for, or as the first graph that needed one found it.
  std::optional<Layout> layout;
  /// Whether the layout's owner is a parameter server: it only updates, and all ranks compute with copies.
  bool is_served = false;
  /// For an optimizer's state, the weight whose residence it shares.
  Tensor weight;
  Tensor piece;

  /// Whether all ranks have been given the value of rank 0.
  bool is_agreed = false;
  bool is_layerwise = false;
  std::optional<std::int64_t> comm_fusion;
};

Residence& residence_of(const Tensor& variable);

// These three look at its weight too.
std::optional<Layout> layout_of(const Tensor& variable);
bool is_served(const Tensor& variable);
bool is_layerwise(const Tensor& variable);

void set_layout(const Tensor& variable, const Layout& layout, bool is_served = false);
/// The variable that has this rank's piece, with the elements moved there. No rank talks to another.
Tensor piece_of(const Tensor& variable, const Layout& layout);
bool is_in_pieces(const Tensor& variable);
/// Gives all ranks the value of rank 0, unless that has happened or is not needed.
void agree_on(const Tensor& variable);

}  // namespace engine::detail
