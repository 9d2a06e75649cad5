// Collectives by NCCL. The job's transport sets it up, and first compares the ranks' calls, since NCCL would
// hang where they differ.
#include <cstring>
#include <set>

#include "core/tensor_detail.hpp"
#include "cuda/kernels.hpp"
#include "cuda/stream.hpp"
#include "kernel/ranks.hpp"
#include "ops/exchanges.hpp"

namespace engine::cuda {

using namespace detail;
using Kind = Exchange::Kind;

namespace {

int position_in(const Ints& ranks, int rank) {
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

/// Null if two of the ranks share a GPU, which NCCL does not allow.
ncclComm_t connect(const Gpu& gpu, const Ints& ranks) {
  using Identity = std::array<char, sizeof gpu.identity>;
  std::vector<Identity> identities(ranks.size());
  transport()->run({Kind::all_gather, ranks, 0, DType::uint8, sizeof(Identity), "finding each rank's GPU"},
                   &gpu.identity, identities.data());
  if (std::set(identities.begin(), identities.end()).size() < ranks.size()) return nullptr;

  const int position = position_in(ranks, transport()->rank());
  ncclUniqueId own{};
  ncclUniqueId agreed{};
  if (position == 0) check(ncclGetUniqueId(&own));
  transport()->run(
      {Kind::broadcast, ranks, static_cast<int>(ranks[0]), DType::uint8, sizeof own, "starting NCCL"}, &own,
      &agreed);
  ncclComm_t communicator = nullptr;
  gpu.select();
  check(ncclCommInitRank(&communicator, static_cast<int>(ranks.size()), agreed, position));
  return communicator;
}

ncclComm_t communicator_for(const Gpu& gpu, const Ints& ranks) {
  static std::mutex mutex;
  static auto* const known = new std::map<std::pair<int, std::vector<std::int64_t>>, ncclComm_t>();
  const std::scoped_lock lock(mutex);
  const std::pair key(gpu.number, std::vector(ranks.begin(), ranks.end()));
  const auto found = known->find(key);
  return found != known->end() ? found->second : known->emplace(key, connect(gpu, ranks)).first->second;
}

ncclDataType_t summed_type(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::float32 ? ncclFloat32 : ncclFloat64;
  return size_of(dtype) == 4 ? ncclUint32 : ncclUint64;  // signed sums have the same bits
}

class Collective {
 public:
  Collective(Exchange exchange, const Operand& input, const Operand& output)
      : exchange_(std::move(exchange)),
        comparison_{
            Kind::all_reduce, exchange_.ranks, 0, DType::int32, 1, exchange_.description + " on a GPU"},
        input_bytes_(bytes_in(input)),
        output_bytes_(bytes_in(output)) {}

  void run(GpuStream& stream, const void* input, void* output, bool in_background) const {
    std::int32_t token = 0;
    transport()->run(comparison_, &token, &token);
    if (ncclComm_t communicator = communicator_for(stream.gpu, exchange_.ranks))
      return queue(communicator, in_background ? stream.fork() : stream.native(), input, output);
    const std::shared_ptr<void> sent = allocate(input_bytes_);
    const std::shared_ptr<void> received = allocate(output_bytes_);
    stream.download(input, sent.get(), input_bytes_);
    transport()->run(exchange_, sent.get(), received.get());
    stream.upload(received.get(), output, output_bytes_);
  }

 private:
  void queue(ncclComm_t communicator, cudaStream_t stream, const void* input, void* output) const {
    const std::size_t count = exchange_.count;
    const std::size_t bytes = count * size_of(exchange_.dtype);
    switch (exchange_.kind) {
      case Kind::all_reduce:
        return check(
            ncclAllReduce(input, output, count, summed_type(exchange_.dtype), ncclSum, communicator, stream));
      case Kind::reduce_scatter:
        return check(ncclReduceScatter(input, output, count, summed_type(exchange_.dtype), ncclSum,
                                       communicator, stream));
      case Kind::all_gather:
        return check(ncclAllGather(input, output, bytes, ncclUint8, communicator, stream));
      case Kind::broadcast:
        return check(ncclBroadcast(input, output, bytes, ncclUint8,
                                   position_in(exchange_.ranks, exchange_.peer), communicator, stream));
      default: break;
    }
    check(ncclGroupStart());
    for (int peer = 0; peer < std::ssize(exchange_.ranks); ++peer) {  // the group's end reports their errors
      ncclSend(static_cast<const std::byte*>(input) + peer * bytes, bytes, ncclUint8, peer, communicator,
               stream);
      ncclRecv(static_cast<std::byte*>(output) + peer * bytes, bytes, ncclUint8, peer, communicator, stream);
    }
    check(ncclGroupEnd());
  }

  Exchange exchange_;
  Exchange comparison_;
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
    collective.run(GpuStream::of(args), args.inputs[0], args.outputs[0], false);
  }};
}

Prepared prepare_begin_sum(KernelRequest& request) {
  const std::size_t count = request.inputs.size() / 2;
  KernelCalls calls;
  Pointer next = Pointer::output();
  for (std::size_t i = 0; i < count; ++i) {
    const Operand& part = request.inputs[i];
    calls.push_back(map_call(Gpu::of(request), part.sizes,
                             {{Pointer::input(count + i), DType::boolean, Ints(part.sizes.size(), 0)},
                              {Pointer::input(i), part.dtype, part.strides}},
                             {next, part.dtype, contiguous_strides(part.sizes)}, "v0 ? v1 : 0"));
    next = next + bytes_in(part);
  }
  const Collective sum(bucket_exchange(request), request.outputs[0], request.outputs[0]);
  return Kernel{[calls, sum](const KernelArgs& args) {
    GpuStream::of(args).launch(calls, args);
    sum.run(GpuStream::of(args), args.outputs[0], args.outputs[0], true);
  }};
}

Prepared prepare_finish_sums(KernelRequest& /*request*/) {
  return Kernel{[](const KernelArgs& args) { GpuStream::of(args).join(); }};
}

}  // namespace engine::cuda
