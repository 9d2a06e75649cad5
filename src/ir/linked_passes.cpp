#include "ir/linked_passes.hpp"

namespace engine::detail {

LinkedPasses& linked_passes() {
  static constinit LinkedPasses passes;
  return passes;
}

}  // namespace engine::detail
