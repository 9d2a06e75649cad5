#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "mpi/notices.hpp"
#include "mpi/transfer.hpp"

namespace engine::mpi {

/// No call of MPI here blocks on a rank that may never come, so each wait can end with an error.
class MpiTransport final : public Transport {
 public:
  /// MPI moves data only within its calls. With `may_use_thread`, one makes them while the caller computes.
  MpiTransport(MPI_Comm ranks, bool may_use_thread);

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int ranks_on_this_machine() const override { return neighbours_; }

  void run(const Exchange& exchange, const void* input, void* output) override;
  void start(const Exchange& exchange, const void* input, void* output) override;
  void finish() override;
  bool has_unfinished() override;
  void give_up(const std::string& reason) noexcept override;
  std::chrono::duration<double> timeout() override;
  void set_timeout(std::chrono::duration<double> timeout) override;

  /// Completes the sends, and waits until the other ranks leave too. False if any rank has failed.
  bool leave() noexcept;

 private:
  struct Queued {
    Queued(const Exchange& exchange, MPI_Comm communicator, const void* input, void* output,
           std::uint64_t channel_id, std::uint64_t place)
        : transfer(exchange, communicator, input, output), channel(channel_id), number(place) {}

    Transfer transfer;
    std::uint64_t channel;
    std::uint64_t number;  // among those of its channel
  };
  using Queue = std::deque<Queued>;

  /// Runs `action` under the lock. If it throws, the job has failed.
  void guarded(const std::function<void()>& action);
  void note_failure(const std::string& reason) noexcept;
  void enqueue(const Exchange& exchange, const void* input, void* output);
  void greet(const Exchange& exchange, std::uint64_t channel);
  MPI_Comm communicator_for(const Exchange& exchange, std::uint64_t channel);

  bool advance();
  bool has_work() const;
  void drain(const Queue& queue, std::size_t may_remain = 0);
  /// Waits until `is_done`, which ends with an error if one of `ranks` has left before that exchange of a
  /// channel.
  void wait(const std::function<bool()>& is_done, const std::string& name, const Ints& ranks,
            std::uint64_t channel, std::uint64_t number);
  void advance_in_background();

  MPI_Comm job_;
  int rank_ = 0;
  int size_ = 1;
  int neighbours_ = 1;
  bool may_use_thread_;

  std::mutex mutex_;
  std::chrono::duration<double> timeout_ = std::chrono::minutes(10);
  std::string failure_;
  Notices notices_;
  Counts counts_;
  std::map<std::uint64_t, MPI_Comm> groups_;  // by channel
  std::deque<std::uint64_t> greetings_;
  Queue queue_;                 // of collectives and receives, which all ranks begin in one order
  std::map<int, Queue> sends_;  // by destination
  std::condition_variable_any wake_;
  std::jthread thread_;
};

}  // namespace engine::mpi
