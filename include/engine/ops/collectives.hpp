/// @file
/// The processes of a job, and the operators that move tensors between them. Every rank of a group must make
/// the same calls in the same order; one that does not gets a RuntimeError, as do the others. Gradients are
/// those of the sum of what all ranks differentiate.
#pragma once

#include <chrono>
#include <string>

#include "engine/core/tensor.hpp"

namespace engine::dist {

/// This process's number in the job, from 0. The first call of `rank` or `size` joins the job, and waits for
/// its other processes. A process that no launcher started, or that links no backend for it, is rank 0 of 1.
int rank();
/// The number of processes in the job, or 1 without a launcher. Like `rank`, it joins the job if need be.
int size();

/// Sets how long a rank waits for the others before it fails. The default is ten minutes.
void set_timeout(std::chrono::duration<double> timeout);

/// Some ranks, in the order in which their blocks are joined or handed out. Making one needs no
/// communication.
class Group {
 public:
  /// All ranks.
  Group();
  /// These ranks of the job, in this order. Throws if there is none, or one is named twice.
  explicit Group(Ints ranks);

  /// The members, by their rank in the job.
  const Ints& ranks() const { return ranks_; }
  /// The number of members.
  int size() const { return static_cast<int>(ranks_.size()); }
  /// This rank's place in the group. Throws ValueError if it has none.
  int position() const;

  /// A copy of the group with a label, which shows in plans and errors. Only calls with equal labels match.
  [[nodiscard]] Group labelled(std::string label) const;
  /// The text given to `labelled`, or an empty one.
  const std::string& label() const { return label_; }

 private:
  Ints ranks_;
  std::string label_;
};

/// How `all_reduce` combines the ranks' tensors. Half floats are summed in float32. `max`, `min` and `prod`
/// gather all the tensors on each rank.
enum class Reduce : std::uint8_t { sum, mean, max, min, prod };

/// Combines the x of all the group's ranks element by element, and gives each rank the result.
Tensor all_reduce(const Located<Tensor>& x, Reduce reduce = Reduce::sum, const Group& group = {});
/// Every rank's x, joined along an axis.
Tensor all_gather(const Located<Tensor>& x, std::int64_t axis = 0, const Group& group = {});
/// Sums the x of all the group's ranks, and gives each rank its own block of the sum along an axis.
Tensor reduce_scatter(const Located<Tensor>& x, std::int64_t axis = 0, const Group& group = {});
/// Cuts x into a block for each rank along one axis, and joins the blocks that arrive along another.
Tensor all_to_all(const Located<Tensor>& x, std::int64_t split_axis = 0, std::int64_t concat_axis = 0,
                  const Group& group = {});
/// Gives each rank the x of `root`, which is a rank of the job. The other ranks' x give only the type.
Tensor broadcast(const Located<Tensor>& x, int root = 0, const Group& group = {});
/// Waits until every rank of the group has called it.
void barrier(const Group& group = {});

/// Sends x to a rank that calls `receive`. It does not wait for the receiver, so ranks can send in a ring.
/// The result is a float32 zero: add it to what is differentiated, and x gets the gradient that the receiver
/// finds.
Tensor send(const Located<Tensor>& x, int destination);
/// Waits for the tensor that `source` sends. A backward pass sends the gradient of a floating one back.
Tensor receive(const Shape& shape, DType dtype, int source);

}  // namespace engine::dist
