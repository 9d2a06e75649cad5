#include "mpi/transport.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace engine::mpi {

using namespace std::chrono_literals;
using detail::fail;
using Kind = Exchange::Kind;

namespace {

using Clock = std::chrono::steady_clock;

constexpr auto spinning_time = 20ms;  // before a waiting rank sleeps between its looks
constexpr auto polling_interval = 200us;
constexpr std::size_t max_unreceived_sends = 256;  // to one rank

MPI_Comm duplicate(MPI_Comm ranks) {
  MPI_Comm copy = MPI_COMM_NULL;
  check(MPI_Comm_dup(ranks, &copy));
  check(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN));
  return copy;
}

std::uint64_t channel_of(const Exchange& exchange, int self) {
  if (!exchange.ranks.empty()) return digest(detail::join(exchange.ranks));
  const bool sends = exchange.kind == Kind::send;
  return digest(fmt::format("{} to {}", sends ? self : exchange.peer, sends ? exchange.peer : self));
}

}  // namespace

MpiTransport::MpiTransport(MPI_Comm ranks, bool may_use_thread)
    : job_(duplicate(ranks)), may_use_thread_(may_use_thread), notices_(job_) {
  check(MPI_Comm_rank(job_, &rank_));
  check(MPI_Comm_size(job_, &size_));
  MPI_Comm machine = MPI_COMM_NULL;
  check(MPI_Comm_split_type(job_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
  check(MPI_Comm_size(machine, &neighbours_));
  check(MPI_Comm_free(&machine));
}

void MpiTransport::run(const Exchange& exchange, const void* input, void* output) {
  guarded([&] {
    enqueue(exchange, input, output);
    drain(queue_);
    if (exchange.kind != Kind::send) return;
    drain(sends_[exchange.peer], max_unreceived_sends);
    advance_in_background();
  });
}

void MpiTransport::start(const Exchange& exchange, const void* input, void* output) {
  guarded([&] {
    enqueue(exchange, input, output);
    advance_in_background();
  });
}

void MpiTransport::finish() {
  guarded([&] { drain(queue_); });
}

bool MpiTransport::has_unfinished() {
  const std::scoped_lock lock(mutex_);
  return !queue_.empty();
}

void MpiTransport::give_up(const std::string& reason) noexcept {
  const std::scoped_lock lock(mutex_);
  note_failure(reason);
}

std::chrono::duration<double> MpiTransport::timeout() {
  const std::scoped_lock lock(mutex_);
  return timeout_;
}

void MpiTransport::set_timeout(std::chrono::duration<double> timeout) {
  const std::scoped_lock lock(mutex_);
  timeout_ = timeout;
}

bool MpiTransport::leave() noexcept {
  thread_ = {};
  const std::scoped_lock lock(mutex_);
  if (!failure_.empty()) return false;
  failure_ = "this rank has left the job";
  try {
    notices_.announce_leaving(counts_);
    // A rank leaves only when it has all that it waits for, so what is then still to be sent has no receiver.
    for (; !notices_.have_all_left(); notices_.read()) {
      if (!advance()) std::this_thread::sleep_for(polling_interval);
    }
  } catch (const Error& error) {
    failure_ = error.what();  // the rank that failed reports it
    return false;
  }
  return true;
}

void MpiTransport::guarded(const std::function<void()>& action) {
  const std::scoped_lock lock(mutex_);
  if (!failure_.empty()) throw RuntimeError(failure_);
  try {
    action();
  } catch (const std::exception& error) {
    note_failure(error.what());
    throw;
  }
}

void MpiTransport::note_failure(const std::string& reason) noexcept {
  if (!failure_.empty()) return;
  failure_ = reason;
  try {
    notices_.announce_failure(reason);
  } catch (const Error&) {
    // Then the others find out when this process ends, or by their timeout.
  }
}

void MpiTransport::enqueue(const Exchange& exchange, const void* input, void* output) {
  const std::uint64_t channel = channel_of(exchange, rank_);
  MPI_Comm communicator = communicator_for(exchange, channel);
  (exchange.kind == Kind::send ? sends_[exchange.peer] : queue_)
      .emplace_back(exchange, communicator, input, output, channel, counts_[channel]++);
  advance();
}

void MpiTransport::greet(const Exchange& exchange, std::uint64_t channel) {
  const Ints& ranks = exchange.ranks;
  const std::uint64_t& own = greetings_.emplace_back(channel);
  const auto first = std::ssize(greetings_);
  std::vector<MPI_Request> requests;
  for (const std::int64_t rank : ranks) {
    check(MPI_Irecv(&greetings_.emplace_back(), 1, MPI_UINT64_T, static_cast<int>(rank), greeting_tag, job_,
                    &requests.emplace_back()));
    check(MPI_Isend(&own, 1, MPI_UINT64_T, static_cast<int>(rank), greeting_tag, job_,
                    &requests.emplace_back()));
  }
  wait([&] { return std::ranges::all_of(requests, is_complete); }, exchange.description, ranks, channel, 0);
  for (std::int64_t i = 0; i < std::ssize(ranks); ++i) {
    if (greetings_[first + i] != channel)
      fail<RuntimeError>(
          "the ranks make different calls: rank {} is at {} in the group {}, but rank {} uses another group",
          rank_, exchange.description, ranks, ranks[i]);
  }
}

MPI_Comm MpiTransport::communicator_for(const Exchange& exchange, std::uint64_t channel) {
  const Ints& ranks = exchange.ranks;
  if (ranks.empty() || (std::ssize(ranks) == size_ && std::ranges::is_sorted(ranks))) return job_;
  if (const auto known = groups_.find(channel); known != groups_.end()) return known->second;

  // Making a communicator blocks, so each member first hears from all the others that they are here. It asks
  // twice, since a greeting may be from a rank that has given up waiting since.
  greet(exchange, channel);
  greet(exchange, channel);

  const std::vector<int> members(ranks.begin(), ranks.end());
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  check(MPI_Comm_group(job_, &all));
  check(MPI_Group_incl(all, static_cast<int>(members.size()), members.data(), &group));
  check(MPI_Comm_create_group(job_, group, 0, &groups_[channel]));
  check(MPI_Comm_set_errhandler(groups_[channel], MPI_ERRORS_RETURN));
  check(MPI_Group_free(&group));
  check(MPI_Group_free(&all));
  return groups_[channel];
}

bool MpiTransport::advance() {
  bool has_moved = false;
  const auto advance_queue = [&](Queue& queue) {
    while (!queue.empty() && queue.front().transfer.advance()) {
      has_moved = true;
      if (queue.front().transfer.is_done()) queue.pop_front();
    }
  };
  advance_queue(queue_);
  for (auto& [destination, queue] : sends_) advance_queue(queue);
  return has_moved;
}

bool MpiTransport::has_work() const {
  return failure_.empty() && (!queue_.empty() || std::ranges::any_of(sends_, [](const auto& entry) {
           return !entry.second.empty();
         }));
}

void MpiTransport::drain(const Queue& queue, std::size_t may_remain) {
  while (queue.size() > may_remain) {
    const Queued& first = queue.front();
    const Exchange& exchange = first.transfer.exchange();
    wait([&, length = queue.size()] { return queue.size() < length; }, first.transfer.name(),
         exchange.ranks.empty() ? Ints{exchange.peer} : exchange.ranks, first.channel, first.number);
  }
}

void MpiTransport::wait(const std::function<bool()>& is_done, const std::string& name, const Ints& ranks,
                        std::uint64_t channel, std::uint64_t number) {
  for (auto last_move = Clock::now(); !is_done();) {
    if (advance()) last_move = Clock::now();
    const auto idle = Clock::now() - last_move;
    if (idle < spinning_time) {
      std::this_thread::yield();
      continue;
    }
    if (is_done()) return;
    notices_.read();
    for (const std::int64_t rank : ranks) {
      if (notices_.final_count(static_cast<int>(rank), channel).value_or(UINT64_MAX) <= number)
        fail<RuntimeError>("rank {} has ended without taking part in {}", rank, name);
    }
    if (idle > timeout_)
      fail<RuntimeError>(
          "rank {} has waited {} seconds for {}; one of the ranks {} is stuck, or does not make this call",
          rank_, timeout_.count(), name, ranks);
    std::this_thread::sleep_for(polling_interval);
  }
}

void MpiTransport::advance_in_background() {
  if (!may_use_thread_ || !has_work()) return;
  wake_.notify_one();
  if (thread_.joinable()) return;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [&] { return has_work(); }) && !stop.stop_requested()) {
      try {
        advance();
      } catch (const std::exception& error) {
        note_failure(error.what());
      }
      wake_.wait_for(lock, stop, polling_interval, [] { return false; });
    }
  });
}

}  // namespace engine::mpi
