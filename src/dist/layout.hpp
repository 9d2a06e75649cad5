// The ranks form a grid with one dimension for each prime factor of their number, the slowest first. Each
// axis of a tensor is cut along a set of these dimensions, and the tensor is repeated along the rest.
#pragma once

#include <optional>
#include "engine/ops/collectives.hpp"

namespace engine::detail {

/// A bit for each dimension of the grid.
using Cut = std::int64_t;

Cut all_dimensions();
std::int64_t piece_count(Cut cut);
/// Which of them is this rank's.
std::int64_t piece_index(Cut cut);
/// The ranks that hold the pieces, this one among them.
dist::Group ranks_along(Cut cut);
/// The slowest, or else the fastest, of the `available` dimensions that give `count` pieces.
std::optional<Cut> find_cut(std::int64_t count, Cut available, bool takes_fastest = false);
bool divides(Cut cut, const Dim& size);

/// Where the elements of a tensor are.
struct Layout {
  static Layout whole(const Shape& shape) { return {Ints(shape.size(), 0)}; }

  bool is_whole() const;
  bool is_here() const { return owner < 0 || owner == dist::rank(); }
  /// What this rank holds: an empty vector, if another is the owner.
  TensorType piece_of(const TensorType& type) const;
  friend bool operator==(const Layout&, const Layout&) = default;

  Ints cuts;  // one per axis
  /// The only rank that has the tensor, which is then not cut; or -1.
  std::int64_t owner = -1;
};

/// `[2, 1] slices`, `rank 3` or `whole`
std::string to_string(const Layout& layout);

/// This rank's piece of a tensor of `type` in another layout. All ranks must call it. `name` is for plans and
/// errors.
Tensor redistribute(Tensor piece, const TensorType& type, const Layout& from, const Layout& to,
                    const std::string& name);
/// Roughly the bytes that a rank receives for that.
double redistribution_cost(const TensorType& type, const Layout& from, const Layout& to);
/// A size as a number, with a typical one for each symbol.
double estimated(const Dim& size);

}  // namespace engine::detail
