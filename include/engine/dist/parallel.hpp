/// @file
/// Dividing work between the ranks of a job. With one rank, all of it changes nothing.
#pragma once

#include <optional>
#include <vector>

#include "engine/graph/function.hpp"
#include "engine/ops/parameter.hpp"

namespace engine::dist {

/// How the ranks of a job divide a cell's work; see `Cell::set_parallel`.
enum class Mode : std::uint8_t {
  /// Each rank works by itself.
  stand_alone,
  /// Each rank runs the whole model on its own rows, and a training step sums the ranks' gradients.
  data_parallel,
  /// The ranks compute together what one alone would. Operators without a strategy split the batch.
  semi_auto_parallel,
  /// The ranks compute together what one alone would. Operators without a strategy follow their neighbours'
  /// strategies, moving as little data as they can.
  auto_parallel,
};

/// The options of `Cell::set_parallel`.
struct ParallelOptions {
  Mode mode = Mode::stand_alone;
  /// For data_parallel: divides the summed gradients by the number of ranks.
  bool gradients_mean = false;
  /// For data_parallel: all ranks start from the parameters of rank 0. In semi_auto_parallel and
  /// auto_parallel they always do.
  bool parameter_broadcast = false;
  /// For semi_auto_parallel and auto_parallel: every rank is given the whole batch. Without it each is given
  /// an equal number of rows, and the batch is all of them, in the order of the ranks.
  bool full_batch = false;
};

/// How tensors are sharded: per input, the number of equal slices along each axis. Their product must divide
/// the number of ranks, and spare ranks hold copies. An empty entry splits the first axis over all ranks.
using Strategy = std::vector<Ints>;

/// `function`, usually one operator, with a strategy for its tensors. Axes that it matches up, such as the
/// inner ones of a product, must agree. Eagerly, each rank computes all of the result.
Function shard(const Function& function, const Strategy& strategy);

/// How the ranks of a job hold a parameter; see `Cell::parameter_layout_dict`.
struct ParameterLayout {
  Ints slices;       ///< The number of equal slices along each axis.
  Ints own_slice;    ///< Along each axis, which of them this rank has.
  Ints slice_shape;  ///< The sizes of a slice.
  /// The only rank that has the parameter, if it is placed or on a server.
  std::optional<int> owner{};
};

/// The whole value of a parameter, which stays sharded, placed or on its server. All ranks must call it.
Tensor gather_parameter(const Parameter& parameter);

/// In data_parallel mode, makes the parameter this rank's own: it is not broadcast, and its gradient is not
/// summed. A checkpoint holds all the ranks', joined along the first axis.
void set_layerwise_parallel(const Parameter& parameter);

}  // namespace engine::dist
