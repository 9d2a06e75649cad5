#pragma once

#include <string>

#include <vector>
#include "engine/core/dim.hpp"

namespace engine::detail {

/// The symbol of this name, which must be one that `Dim::parse` reads back.
Dim make_symbol(std::string name);

/// The outermost operation of a size that is neither a number nor a symbol. It folds its operands from the
/// left.
struct DimOperation {
  enum class Kind : std::uint8_t { sum, product, quotient, min, max, broadcast };
  Kind kind;
  std::vector<Dim> operands;
};
DimOperation take_apart(const Dim& dim);

}  // namespace engine::detail
