#pragma once

#include <mpi.h>

#include <array>
#include <vector>

#include "kernel/transport.hpp"

namespace engine::mpi {

using detail::Exchange;
using detail::Transport;

enum Tag : std::uint8_t { message_tag, greeting_tag, notice_tag };

/// Throws RuntimeError for anything but MPI_SUCCESS.
void check(int code);
bool is_complete(MPI_Request& request);
std::uint64_t digest(std::string_view bytes);

/// One exchange, as a chain of calls that do not block. The first makes sure that the ranks mean the same
/// exchange, since MPI would mix up two that differ. The others each move a piece.
class Transfer {
 public:
  /// A send takes a copy of its input.
  Transfer(Exchange exchange, MPI_Comm communicator, const void* input, void* output);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  /// Does what can be done without waiting, and returns whether that was anything.
  bool advance();
  bool is_done() const { return is_done_; }
  const Exchange& exchange() const { return exchange_; }
  /// `all_reduce(float32[3])`, `a send of float32[3] to rank 1`
  std::string name() const;

 private:
  using Text = std::array<char, 256>;

  bool is_collective() const { return !exchange_.ranks.empty(); }
  void begin_agreeing();
  /// If they do not agree, it begins to collect their descriptions.
  bool agrees();
  [[noreturn]] void report_disagreement() const;
  /// False if there is none left.
  bool begin_piece(std::int64_t number);
  void begin_blocks(const std::byte* input, std::byte* output, int bytes);

  Exchange exchange_;
  MPI_Comm communicator_;
  std::vector<std::byte> copy_;
  const std::byte* input_;
  std::byte* output_;

  MPI_Request request_ = MPI_REQUEST_NULL;
  std::int64_t calls_ = 0;
  bool is_done_ = false;
  Text text_{};
  std::array<std::uint64_t, 2> digests_{};  // of the description, and its complement
  std::vector<Text> others_;
};

}  // namespace engine::mpi
