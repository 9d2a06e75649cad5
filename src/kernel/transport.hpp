// What a backend gives to join processes. Programs use engine/ops/collectives.hpp.
#pragma once

#include <chrono>
#include <string>

#include "engine/core/dtype.hpp"
#include "engine/core/small_vector.hpp"

namespace engine::detail {

/// One rank's part in a transfer between ranks. Its memory is row-major.
struct Exchange {
  enum class Kind : std::uint8_t {
    all_reduce,      // the sum of one block from each; it may work in place
    all_gather,      // one block in, one from each rank out
    reduce_scatter,  // one block for each rank in, the sum of its own out
    all_to_all,      // one block for each rank in, one from each out
    broadcast,       // the block of `peer`
    send,            // returns without waiting for `peer`
    receive,
  };

  Kind kind = Kind::all_reduce;
  /// The group of a collective, in the order of its blocks.
  Ints ranks{};
  int peer = 0;
  /// For a sum, it has 32 or 64 bits.
  DType dtype = DType::float32;
  /// The elements of a block.
  std::int64_t count = 0;
  /// Ranks whose texts differ have not made the same call.
  std::string description{};
};

/// The ranks of one job. A failure is a RuntimeError, after which every exchange fails, on all ranks.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int ranks_on_this_machine() const = 0;

  virtual void run(const Exchange& exchange, const void* input, void* output) = 0;
  /// Goes on in the background, using the memory, until `finish` or `run` returns.
  virtual void start(const Exchange& exchange, const void* input, void* output) = 0;
  virtual void finish() = 0;
  virtual bool has_unfinished() = 0;

  /// Leaves all memory alone from now on, and makes the other ranks' exchanges fail with this reason.
  virtual void give_up(const std::string& reason) noexcept = 0;
  /// How long a rank waits for the others.
  virtual std::chrono::duration<double> timeout() = 0;
  virtual void set_timeout(std::chrono::duration<double> timeout) = 0;
};

}  // namespace engine::detail
