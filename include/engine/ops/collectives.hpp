// The processes of a job, and the operators that move tensors between them. Every rank of a group must make
// the same calls in the same order; one that does not gets a RuntimeError, as do the others. Gradients are
// those of the sum of what all ranks differentiate.
#pragma once

#include <chrono>
#include <string>

#include "engine/core/tensor.hpp"

namespace engine::dist {

/// The first call of either joins the job, and waits for its other processes. A process that no launcher
/// started, or that links no backend for it, is rank 0 of 1.
int rank();
int size();

/// How long a rank waits for the others before it fails. At first, ten minutes.
void set_timeout(std::chrono::duration<double> timeout);

/// Some ranks, in the order in which their blocks are joined or handed out. Making one needs no
/// communication.
class Group {
 public:
  /// All ranks.
  Group();
  explicit Group(Ints ranks);

  const Ints& ranks() const { return ranks_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  /// This rank's place in the group. Throws ValueError if it has none.
  int position() const;

  /// The same ranks. The label shows in plans and errors, and only calls with equal labels match.
  [[nodiscard]] Group labelled(std::string label) const;
  const std::string& label() const { return label_; }

 private:
  Ints ranks_;
  std::string label_;
};

/// Half floats are summed in float32. The last three gather all the tensors on each rank.
enum class Reduce : std::uint8_t { sum, mean, max, min, prod };

Tensor all_reduce(const Located<Tensor>& x, Reduce reduce = Reduce::sum, const Group& group = {});
/// Every rank's x, joined along an axis.
Tensor all_gather(const Located<Tensor>& x, std::int64_t axis = 0, const Group& group = {});
/// This rank's block, along an axis, of the sum.
Tensor reduce_scatter(const Located<Tensor>& x, std::int64_t axis = 0, const Group& group = {});
/// Cuts x into a block for each rank along one axis, and joins the blocks that arrive along another.
Tensor all_to_all(const Located<Tensor>& x, std::int64_t split_axis = 0, std::int64_t concat_axis = 0,
                  const Group& group = {});
/// The x of `root`, which is a rank of the job. The others' give only the type.
Tensor broadcast(const Located<Tensor>& x, int root = 0, const Group& group = {});
void barrier(const Group& group = {});

/// Does not wait for the receiver, so ranks can send in a ring. The result is a float32 zero. Add it to what
/// is differentiated, and x gets the gradient that the receiver finds.
Tensor send(const Located<Tensor>& x, int destination);
/// Under differentiation, the gradient of a floating result is sent back.
Tensor receive(const Shape& shape, DType dtype, int source);

}  // namespace engine::dist
