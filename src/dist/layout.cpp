#include "dist/layout.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "engine/ops/movement.hpp"
#include "ops/gradients.hpp"

namespace engine::detail {

namespace {

struct Dimension {
  Cut bit;
  std::int64_t size;
  std::int64_t stride;  // in ranks
};

const std::vector<Dimension>& grid() {
  static const std::vector<Dimension> dimensions = [] {
    std::vector<Dimension> found;
    for (std::int64_t left = dist::size(), prime = 2; left > 1; ++prime) {
      while (left % prime == 0) found.push_back({Cut{1} << found.size(), prime, left /= prime});
    }
    return found;
  }();
  return dimensions;
}

/// The slowest dimensions, on which two cuts agree. The pieces of both lie within the pieces of this one.
Cut common_part(Cut a, Cut b) {
  const Cut different = a ^ b;
  if (different == 0) return a;
  return a & ((different & -different) - 1);
}

Tensor own_piece(const Tensor& x, std::size_t axis, Cut cut) {
  Shape shape = x.shape();
  shape[axis] = shape[axis] / piece_count(cut);
  shape.insert(axis, piece_count(cut));
  return select(reshape(x, shape), static_cast<std::int64_t>(axis), piece_index(cut));
}

Tensor recut(Tensor piece, const Ints& from, const Ints& to, const std::string& label) {
  const auto rank = std::ssize(from);
  Ints surplus;
  Ints lacking;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    surplus.push_back(from[axis] & ~common_part(from[axis], to[axis]));
    lacking.push_back(to[axis] & ~common_part(from[axis], to[axis]));
  }
  // Cutting comes first where it can, so that less is moved.
  const auto cut_what_is_free = [&] {
    Cut in_use = 0;
    for (const Cut cut : surplus) in_use |= cut;
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      if (lacking[axis] != 0 && surplus[axis] == 0 && (lacking[axis] & in_use) == 0)
        piece = own_piece(piece, axis, std::exchange(lacking[axis], 0));
    }
  };
  cut_what_is_free();
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (surplus[axis] == 0) continue;
    const dist::Group group = ranks_along(surplus[axis]).labelled(label);
    const std::int64_t taker = std::ranges::find(lacking, surplus[axis]) - lacking.begin();
    const bool moves_over = taker < rank && surplus[taker] == 0;
    piece = moves_over ? dist::all_to_all(piece, taker, axis, group) : dist::all_gather(piece, axis, group);
    if (moves_over) lacking[taker] = 0;
    surplus[axis] = 0;
    cut_what_is_free();
  }
  return piece;
}

}  // namespace

Cut all_dimensions() { return (Cut{1} << grid().size()) - 1; }

std::int64_t piece_count(Cut cut) {
  std::int64_t count = 1;
  for (const Dimension& dimension : grid()) count *= (cut & dimension.bit) != 0 ? dimension.size : 1;
  return count;
}

std::int64_t piece_index(Cut cut) { return ranks_along(cut).position(); }

dist::Group ranks_along(Cut cut) {
  Ints ranks{dist::rank()};
  for (const auto& [bit, size, stride] : grid()) {
    if ((cut & bit) == 0) continue;
    for (const std::int64_t rank : std::exchange(ranks, {})) {
      for (std::int64_t place = 0; place < size; ++place)
        ranks.push_back(rank + (place - rank / stride % size) * stride);
    }
  }
  return dist::Group(ranks);
}

std::optional<Cut> find_cut(std::int64_t count, Cut available, bool takes_fastest) {
  if (grid().empty()) return 0;  // one rank has all of any strategy
  Cut cut = 0;
  for (std::size_t i = 0; i < grid().size(); ++i) {
    const Dimension& dimension = grid()[takes_fastest ? grid().size() - 1 - i : i];
    if ((available & dimension.bit) == 0 || count % dimension.size != 0) continue;
    cut |= dimension.bit;
    count /= dimension.size;
  }
  return count == 1 ? std::optional(cut) : std::nullopt;
}

bool divides(Cut cut, const Dim& size) {
  return cut == 0 || (size != 0 && size / piece_count(cut) * piece_count(cut) == size);
}

bool Layout::is_whole() const { return owner < 0 && std::ranges::count(cuts, 0) == std::ssize(cuts); }

TensorType Layout::piece_of(const TensorType& type) const {
  if (!is_here()) return {type.dtype, {0}};
  TensorType piece = type;
  for (std::size_t axis = 0; axis < cuts.size(); ++axis)
    piece.shape[axis] = piece.shape[axis] / piece_count(cuts[axis]);
  return piece;
}

std::string to_string(const Layout& layout) {
  if (layout.owner >= 0) return fmt::format("rank {}", layout.owner);
  return layout.is_whole() ? "whole" : fmt::format("[{}] slices", join(layout.cuts, [](Cut cut) {
                                                     return std::to_string(piece_count(cut));
                                                   }));
}

Tensor redistribute(Tensor piece, const TensorType& type, const Layout& from, const Layout& to,
                    const std::string& name) {
  if (from == to) return piece;
  const std::string label =
      fmt::format("{}{} to {}", name.empty() ? "" : name + " from ", to_string(from), to_string(to));
  const auto source = static_cast<int>(from.owner);
  if (from.owner >= 0 && to.owner >= 0) {
    if (from.is_here()) dist::send(piece, static_cast<int>(to.owner));
    if (to.is_here()) piece = dist::receive(type.shape, type.dtype, source);
  } else {
    if (from.owner >= 0)
      piece = dist::broadcast(from.is_here() ? piece : broadcast_zeros(type), source,
                              dist::Group().labelled(label));
    piece = recut(piece, from.cuts, to.cuts, label);
  }
  return to.is_here() ? piece : Tensor::empty({0}, type.dtype);
}

double redistribution_cost(const TensorType& type, const Layout& from, const Layout& to) {
  if (from == to) return 0;
  const double bytes =
      (type.shape.has_rank() ? estimated(type.shape.count()) : 1) * static_cast<double>(size_of(type.dtype));
  if (from.owner >= 0) return bytes;
  double kept = 1;
  double held = 1;
  for (std::size_t axis = 0; axis < from.cuts.size(); ++axis) {
    kept *= static_cast<double>(piece_count(common_part(from.cuts[axis], to.cuts[axis])));
    held *= static_cast<double>(piece_count(from.cuts[axis]));
  }
  return bytes / kept - bytes / held;
}

double estimated(const Dim& size) {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  Bindings typical;
  for (const std::string& symbol : symbols) typical[symbol] = 32;
  return static_cast<double>(size.substitute(typical).value());
}

}  // namespace engine::detail
