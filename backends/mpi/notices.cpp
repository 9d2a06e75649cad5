#include "mpi/notices.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/fail.hpp"
#include "mpi/transfer.hpp"

namespace engine::mpi {

namespace {

// A notice is one of these, and then the reason or the pairs of the counts.
constexpr char failure = 'F';
constexpr char leaving = 'L';

using Pair = std::array<std::uint64_t, 2>;

}  // namespace

void Notices::announce(std::string text) {
  if (!sent_.empty()) return;
  sent_ = std::move(text);
  int self = 0;
  int size = 0;
  check(MPI_Comm_rank(job_, &self));
  check(MPI_Comm_size(job_, &size));
  for (int rank = 0; rank < size; ++rank) {
    if (rank != self)
      check(MPI_Isend(sent_.data(), static_cast<int>(sent_.size()), MPI_CHAR, rank, notice_tag, job_,
                      &requests_.emplace_back()));
  }
}

bool Notices::is_delivered() { return std::ranges::all_of(requests_, is_complete); }

void Notices::announce_failure(const std::string& reason) {
  constexpr std::size_t max_length = 2000;  // MPI sends so little without waiting for the receiver
  announce(failure + reason.substr(0, max_length));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (!is_delivered() && std::chrono::steady_clock::now() < deadline) {
  }
}

void Notices::announce_leaving(const Counts& counts) {
  std::string text(1, leaving);
  for (const auto& [channel, count] : counts) {
    const Pair pair{channel, count};
    text.append(reinterpret_cast<const char*>(pair.data()), sizeof pair);
  }
  announce(std::move(text));
}

void Notices::read() {
  while (true) {
    int has_arrived = 0;
    MPI_Status status;
    check(MPI_Iprobe(MPI_ANY_SOURCE, notice_tag, job_, &has_arrived, &status));
    if (has_arrived == 0) return;
    int length = 0;
    check(MPI_Get_count(&status, MPI_CHAR, &length));
    std::string text(length, 0);
    check(MPI_Recv(text.data(), length, MPI_CHAR, status.MPI_SOURCE, notice_tag, job_, MPI_STATUS_IGNORE));
    if (text[0] == failure) {
      sent_ = text;  // all have been told
      detail::fail<RuntimeError>("rank {} has failed: {}", status.MPI_SOURCE, text.substr(1));
    }
    Counts& counts = left_[status.MPI_SOURCE];
    for (std::size_t at = 1; at < text.size(); at += sizeof(Pair)) {
      Pair pair;
      std::memcpy(pair.data(), text.data() + at, sizeof pair);
      counts[pair[0]] = pair[1];
    }
  }
}

std::optional<std::uint64_t> Notices::final_count(int rank, std::uint64_t channel) const {
  const auto counts = left_.find(rank);
  if (counts == left_.end()) return std::nullopt;
  return counts->second.contains(channel) ? counts->second.at(channel) : 0;
}

bool Notices::have_all_left() { return is_delivered() && left_.size() == requests_.size(); }

}  // namespace engine::mpi
