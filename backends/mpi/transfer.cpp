#include "mpi/transfer.hpp"

#include <algorithm>
#include <cstring>

#include "core/fail.hpp"
#include "core/scope_exit.hpp"

namespace engine::mpi {

using detail::fail;
using Kind = Exchange::Kind;

namespace {

// MPI counts in an int. Pieces far below that also stay in the cache between the passes of a reduction.
constexpr std::int64_t piece_bytes = 1 << 20;

MPI_Datatype summed_type(DType dtype) {
  if (is_floating(dtype)) return size_of(dtype) == 4 ? MPI_FLOAT : MPI_DOUBLE;
  return size_of(dtype) == 4 ? MPI_UINT32_T : MPI_UINT64_T;  // signed sums wrap around in the same way
}

}  // namespace

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail<RuntimeError>("MPI reports: {}", text.data());
}

bool is_complete(MPI_Request& request) {
  int complete = 0;
  check(MPI_Test(&request, &complete, MPI_STATUS_IGNORE));
  return complete != 0;
}

std::uint64_t digest(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

Transfer::Transfer(Exchange exchange, MPI_Comm communicator, const void* input, void* output)
    : exchange_(std::move(exchange)),
      communicator_(communicator),
      input_(static_cast<const std::byte*>(input)),
      output_(static_cast<std::byte*>(output)) {
  exchange_.description.copy(text_.data(), text_.size() - 1);
  if (exchange_.kind != Kind::send) return;
  copy_.assign(input_, input_ + exchange_.count * size_of(exchange_.dtype));
  input_ = copy_.data();
}

std::string Transfer::name() const {
  if (is_collective()) return exchange_.description;
  const bool sends = exchange_.kind == Kind::send;
  return fmt::format("a {} of {} {} rank {}", sends ? "send" : "receive", exchange_.description,
                     sends ? "to" : "from", exchange_.peer);
}

bool Transfer::advance() {
  const std::int64_t before = calls_;
  for (; !is_done_ && is_complete(request_); ++calls_) {
    if (calls_ == 0) {
      begin_agreeing();
    } else if (calls_ == 2 && is_collective() && !others_.empty()) {
      report_disagreement();
    } else if (calls_ > 1 || agrees()) {
      is_done_ = !begin_piece(calls_ - 1);
    }
  }
  return calls_ != before;
}

void Transfer::begin_agreeing() {
  constexpr int length = sizeof(Text);
  if (exchange_.kind == Kind::send)
    return check(
        MPI_Isend(text_.data(), length, MPI_CHAR, exchange_.peer, message_tag, communicator_, &request_));
  if (exchange_.kind == Kind::receive)
    return check(MPI_Irecv(others_.emplace_back().data(), length, MPI_CHAR, exchange_.peer, message_tag,
                           communicator_, &request_));
  digests_ = {digest(exchange_.description), ~digest(exchange_.description)};
  check(MPI_Iallreduce(MPI_IN_PLACE, digests_.data(), 2, MPI_UINT64_T, MPI_BAND, communicator_, &request_));
}

bool Transfer::agrees() {
  if (exchange_.kind == Kind::receive && others_[0] != text_)
    fail<RuntimeError>("rank {} sends {}, but the receiver expects {}", exchange_.peer, others_[0].data(),
                       text_.data());
  // A bit on which two ranks differ is now clear in both words.
  if (!is_collective() || digests_[0] == ~digests_[1]) return true;
  others_.resize(exchange_.ranks.size());
  check(MPI_Iallgather(text_.data(), sizeof(Text), MPI_CHAR, others_.data(), sizeof(Text), MPI_CHAR,
                       communicator_, &request_));
  return false;
}

void Transfer::report_disagreement() const {
  const std::size_t other = std::ranges::find_if(others_.begin(), others_.end() - 1,
                                                 [&](const Text& text) { return text != others_[0]; }) -
                            others_.begin();
  fail<RuntimeError>("the ranks make different calls: rank {} is at {}, but rank {} at {}",
                     exchange_.ranks[0], others_[0].data(), exchange_.ranks[other], others_[other].data());
}

bool Transfer::begin_piece(std::int64_t number) {
  const std::int64_t block_bytes = exchange_.count * size_of(exchange_.dtype);
  const std::int64_t turns = exchange_.kind == Kind::reduce_scatter ? std::ssize(exchange_.ranks) : 1;
  const std::int64_t offset = number / turns * piece_bytes;
  if (offset >= block_bytes) return false;
  const auto bytes = static_cast<int>(std::min(piece_bytes, block_bytes - offset));
  const auto elements = static_cast<int>(bytes / size_of(exchange_.dtype));
  const std::byte* input = exchange_.kind == Kind::receive ? nullptr : input_ + offset;
  std::byte* output = exchange_.kind == Kind::send ? nullptr : output_ + offset;

  switch (exchange_.kind) {
    case Kind::all_reduce:
      check(MPI_Iallreduce(input == output ? MPI_IN_PLACE : input, output, elements,
                           summed_type(exchange_.dtype), MPI_SUM, communicator_, &request_));
      break;
    case Kind::reduce_scatter: {
      const auto root = static_cast<int>(number % turns);
      check(MPI_Ireduce(input + root * block_bytes, output, elements, summed_type(exchange_.dtype), MPI_SUM,
                        root, communicator_, &request_));
      break;
    }
    case Kind::broadcast: {
      const auto root =
          static_cast<int>(std::ranges::find(exchange_.ranks, exchange_.peer) - exchange_.ranks.begin());
      int position = 0;
      check(MPI_Comm_rank(communicator_, &position));
      if (position == root && output != input) std::memcpy(output, input, bytes);
      check(MPI_Ibcast(output, bytes, MPI_BYTE, root, communicator_, &request_));
      break;
    }
    case Kind::send:
      check(MPI_Isend(input, bytes, MPI_BYTE, exchange_.peer, message_tag, communicator_, &request_));
      break;
    case Kind::receive:
      check(MPI_Irecv(output, bytes, MPI_BYTE, exchange_.peer, message_tag, communicator_, &request_));
      break;
    default: begin_blocks(input, output, bytes);
  }
  return true;
}

/// The pieces of the ranks' blocks lie a whole block apart.
void Transfer::begin_blocks(const std::byte* input, std::byte* output, int bytes) {
  MPI_Datatype piece = MPI_DATATYPE_NULL;
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  check(MPI_Type_contiguous(bytes, MPI_BYTE, &piece));
  check(MPI_Type_create_resized(piece, 0, exchange_.count * size_of(exchange_.dtype), &spaced));
  const detail::ScopeExit release([&] {  // MPI keeps them until the call is complete
    MPI_Type_free(&piece);
    MPI_Type_free(&spaced);
  });
  check(MPI_Type_commit(&spaced));
  check(exchange_.kind == Kind::all_gather
            ? MPI_Iallgather(input, bytes, MPI_BYTE, output, 1, spaced, communicator_, &request_)
            : MPI_Ialltoall(input, 1, spaced, output, 1, spaced, communicator_, &request_));
}

}  // namespace engine::mpi
