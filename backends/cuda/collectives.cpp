// Collectives between GPUs. NCCL knows nothing of a kernel's error and hangs where the ranks' calls differ.
// So before each call the ranks wait for their kernels, and compare notes through the job's transport.
#include <set>

#include "core/tensor_detail.hpp"
#include "cuda/communicator.hpp"
#include "cuda/kernels.hpp"
#include "cuda/stream.hpp"
#include "kernel/ranks.hpp"
#include "ops/exchanges.hpp"

namespace engine::cuda {

using namespace detail;
using Kind = Exchange::Kind;

namespace {

/// Null if two of the ranks share a GPU, which NCCL does not allow.
std::unique_ptr<Communicator> connect(const Gpu& gpu, const Ints& ranks) {
  using Identity = std::array<char, sizeof gpu.identity>;
  std::vector<Identity> identities(ranks.size());
  transport()->run({Kind::all_gather, ranks, 0, DType::uint8, sizeof(Identity), "finding each rank's GPU"},
                   &gpu.identity, identities.data());
  if (std::set(identities.begin(), identities.end()).size() < ranks.size()) return nullptr;

  ncclUniqueId own{};
  ncclUniqueId agreed{};
  if (transport()->rank() == ranks[0]) check(ncclGetUniqueId(&own));
  transport()->run(
      {Kind::broadcast, ranks, static_cast<int>(ranks[0]), DType::uint8, sizeof own, "starting NCCL"}, &own,
      &agreed);
  return std::make_unique<Communicator>(gpu, agreed, ranks, transport()->rank(), transport()->timeout());
}

Communicator* communicator_for(const Gpu& gpu, const Ints& ranks) {
  static std::mutex mutex;
  static auto* const known =
      new std::map<std::pair<int, std::vector<std::int64_t>>, std::unique_ptr<Communicator>>();
  const std::scoped_lock lock(mutex);
  const std::pair key(gpu.number, std::vector(ranks.begin(), ranks.end()));
  const auto found = known->find(key);
  return (found != known->end() ? found : known->emplace(key, connect(gpu, ranks)).first)->second.get();
}

/// After an error of NCCL's the ranks are no longer in step, so the job has failed.
void or_give_up(const std::function<void()>& action) {
  try {
    action();
  } catch (const RuntimeError& error) {
    transport()->give_up(error.what());
    throw;
  }
}

class Collective {
 public:
  Collective(Exchange exchange, const Operand& input, const Operand& output)
      : exchange_(std::move(exchange)), input_bytes_(bytes_in(input)), output_bytes_(bytes_in(output)) {}

  /// It goes on in the background, until the stream's `finish_background`.
  void start(GpuStream& stream, const void* input, void* output) const {
    agree(stream);
    or_give_up([&] {
      Communicator* communicator = communicator_for(stream.gpu, exchange_.ranks);
      if (communicator == nullptr) return run_through_host(stream, input, output);
      communicator->start(exchange_, input, output, transport()->timeout());
      stream.add_background([=] { or_give_up([&] { communicator->finish(transport()->timeout()); }); });
    });
  }

 private:
  /// If a kernel of any rank has found an error, all the ranks throw here, and none sends what it left
  /// unwritten.
  void agree(GpuStream& stream) const {
    using Message = std::array<char, 256>;
    Message own{};
    std::exception_ptr failure;
    try {
      stream.wait();
    } catch (const Error& error) {
      failure = std::current_exception();
      fmt::format_to_n(own.data(), own.size() - 1, "rank {} has failed: {}", transport()->rank(),
                       error.what());
    }
    std::vector<Message> all(exchange_.ranks.size());
    transport()->run(
        {Kind::all_gather, exchange_.ranks, 0, DType::uint8, sizeof own, exchange_.description + " on a GPU"},
        &own, all.data());
    if (failure) std::rethrow_exception(failure);
    for (const Message& message : all) {
      if (message[0] != 0) throw RuntimeError(message.data());
    }
  }

  void run_through_host(GpuStream& stream, const void* input, void* output) const {
    const std::shared_ptr<void> sent = allocate(input_bytes_);
    const std::shared_ptr<void> received = allocate(output_bytes_);
    stream.download(input, sent.get(), input_bytes_);
    transport()->run(exchange_, sent.get(), received.get());
    stream.upload(received.get(), output, output_bytes_);
  }

  Exchange exchange_;
  std::int64_t input_bytes_;
  std::int64_t output_bytes_;
};

}  // namespace

Prepared prepare_collective(KernelRequest& request) {
  const std::map<op::Id, Kind> kinds{{op::all_reduce, Kind::all_reduce},
                                     {op::all_gather, Kind::all_gather},
                                     {op::reduce_scatter, Kind::reduce_scatter},
                                     {op::all_to_all, Kind::all_to_all},
                                     {op::broadcast, Kind::broadcast}};
  request.inputs[0].require_contiguous();
  const Collective collective(exchange_for(kinds.at(request.op().id), request), request.inputs[0],
                              request.outputs[0]);
  return Kernel{[collective](const KernelArgs& args) {
    collective.start(GpuStream::of(args), args.inputs[0], args.outputs[0]);
    GpuStream::of(args).finish_background();
  }};
}

Prepared prepare_begin_sum(KernelRequest& request) {
  const std::size_t count = request.inputs.size() / 2;
  KernelCalls calls;
  Pointer next = Pointer::output();
  for (std::size_t i = 0; i < count; ++i) {
    const Operand& part = request.inputs[i];
    calls.push_back(Map{
        part.sizes,
        {{Pointer::input(count + i), DType::boolean, Ints(part.sizes.size(), 0)},
         {Pointer::input(i), part.dtype, part.strides}},
        {{next, part.dtype, contiguous_strides(part.sizes)}},
        {"v0 ? v1 : 0"}}.call(Gpu::of(request)));
    next = next + bytes_in(part);
  }
  const Collective sum(bucket_exchange(request), request.outputs[0], request.outputs[0]);
  return Kernel{[calls, sum](const KernelArgs& args) {
    GpuStream::of(args).launch(calls, args);
    sum.start(GpuStream::of(args), args.outputs[0], args.outputs[0]);
  }};
}

Prepared prepare_finish_sums(KernelRequest& /*request*/) {
  return Kernel{[](const KernelArgs& args) { GpuStream::of(args).finish_background(); }};
}

}  // namespace engine::cuda
