#pragma once

#include <mpi.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace engine::mpi {

/// How many exchanges a rank has begun with each group, and with each other rank in each direction.
using Counts = std::map<std::uint64_t, std::uint64_t>;

/// A rank's last word to all the others, so that none of them waits for it in vain.
class Notices {
 public:
  explicit Notices(MPI_Comm job) : job_(job) {}

  void announce_failure(const std::string& reason);
  void announce_leaving(const Counts& counts);

  /// Takes in those that have arrived. Throws RuntimeError if one is of a failure.
  void read();
  /// Nothing if the rank has not left.
  std::optional<std::uint64_t> final_count(int rank, std::uint64_t channel) const;
  /// Whether every other rank has left, and has heard that this one does.
  bool have_all_left();

 private:
  void announce(std::string text);
  bool is_delivered();

  MPI_Comm job_;
  std::string sent_;
  std::vector<MPI_Request> requests_;
  std::map<int, Counts> left_;
};

}  // namespace engine::mpi
