#include "cuda/kernels.hpp"
#include "cuda/stream.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

/// For so few indices, going through them costs less than the launches of a sort.
constexpr std::int64_t max_unsorted = 32;

/// Where it works in place, the first call, which copies the table, is left out.
Kernel scatter_kernel(KernelCalls calls, std::int64_t scratch_bytes) {
  const auto run = [calls = std::move(calls)](const KernelArgs& args) {
    GpuStream::of(args).launch(std::span(calls).subspan(args.inputs[0] == args.outputs[0] ? 1 : 0), args);
  };
  return {.run = run, .scratch_bytes = scratch_bytes, .launch = Launch::guarded};
}

/// How the elements of a part, which is a gather's result or a scatter's updates, lie in the table.
struct Indexing {
  enum class Form : std::uint8_t { slices, elements, tuples };

  /// `first` is the first axis of the table that the indices name.
  Indexing(Form form, std::size_t first, const Operand& table, Operand& indices, const Operand& part)
      : sizes(part.sizes),
        table_strides(sizes.size(), 0),
        index_strides(sizes.size(), 0),
        part_strides(part.strides),
        is_serial(sizes.size()) {
    indices.require_contiguous();
    const std::size_t coordinates = form == Form::tuples ? indices.sizes.back() : 1;
    const std::size_t later = table.sizes.size() - first - coordinates;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      const bool is_later = axis >= sizes.size() - later;
      is_serial[axis] = axis >= first && !is_later;
      if (!is_serial[axis])
        table_strides[axis] = table.strides[is_later ? axis + table.sizes.size() - sizes.size() : axis];
      if (form == Form::slices ? is_serial[axis] : form == Form::elements || !is_later)
        index_strides[axis] = indices.strides[form == Form::slices ? axis - first : axis];
    }
    lookup_type = fmt::format("Lookup<{}, {}>", indices.dtype, coordinates);
    lookup = Fields(Pointer::input(1));
    for (std::size_t axis = first; axis < first + coordinates; ++axis)
      lookup.add(Fields(table.sizes[axis], table.strides[axis]));
  }

  /// Over the axes that are `chosen`.
  Space space(const std::function<bool(std::size_t axis)>& chosen) const {
    Ints own = sizes;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) own[axis] = chosen(axis) ? sizes[axis] : 1;
    return {own, {table_strides, index_strides, part_strides}};
  }

  /// `first` gives the table its initial values.
  Kernel scatter(Gpu& gpu, const KernelCall& first, DType dtype, std::string_view combine,
                 Pointer part) const {
    const std::string how = fmt::format("{}, Combine::{}", dtype, combine);
    const Space serial = space([&](std::size_t axis) { return is_serial[axis]; });
    if (serial.count() <= max_unsorted) {
      const Space free = space([&](std::size_t axis) { return !is_serial[axis]; });
      const KernelCall call(
          gpu, fmt::format("Scatter<{}, {}, {}, {}>", how, lookup_type, free.type(), serial.type()),
          Fields(free, serial, lookup, Pointer::output(), part), blocks_for(free.count()));
      return scatter_kernel(in_turn({first, call}), 0);
    }
    const Space lists = space([&](std::size_t axis) { return !is_serial[axis] && index_strides[axis] != 0; });
    const Space slice = space([&](std::size_t axis) { return !is_serial[axis] && index_strides[axis] == 0; });
    const Sort sort{lists.count(), serial.count()};
    KernelCalls calls{first,
                      {gpu, fmt::format("ListTargets<{}, {}, {}>", lookup_type, lists.type(), serial.type()),
                       Fields(lists, serial, divisor(sort.length), lookup, Pointer::scratch()),
                       blocks_for(sort.rows * sort.length)}};
    const Pointer sorted = sort.add_calls(gpu, calls);
    add_stage(
        calls,
        {gpu, fmt::format("SortedScatter<{}, {}, {}, {}>", how, lists.type(), serial.type(), slice.type()),
         Fields(lists, serial, slice, divisor(sort.length), divisor(slice.count()), sorted, Pointer::output(),
                part),
         blocks_for(product(sizes))});
    return scatter_kernel(calls, sort.scratch_bytes());
  }

  Ints sizes;
  Ints table_strides;
  Ints index_strides;
  Ints part_strides;
  std::vector<bool> is_serial;  // whether positions along an axis can meet in the table
  std::string lookup_type;
  Fields lookup;
};

Indexing indexing_for(KernelRequest& request, const Operand& table, const Operand& part) {
  const op::Id id = request.op().id;
  if (id == op::gather_nd || id == op::scatter_add_nd) {
    return {Indexing::Form::tuples, static_cast<std::size_t>(request.attribute(attr::batch_axes)), table,
            request.inputs[1], part};
  }
  return {id == op::gather_elements || id == op::scatter_add_elements ? Indexing::Form::elements
                                                                      : Indexing::Form::slices,
          Shape(table.sizes).axis(request.attribute(attr::axis)), table, request.inputs[1], part};
}

KernelCall gather_call(Gpu& gpu, DType dtype, const Space& space, std::string_view lookup_type,
                       const Fields& lookup, Pointer table, Pointer part) {
  return {gpu, fmt::format("Gather<{}, {}, {}>", bits_of_size(size_of(dtype)), lookup_type, space.type()),
          Fields(space, lookup, table, part), blocks_for(space.count())};
}

/// Makes the inputs row-major. False unless only the parts' numbers of rows are bounded.
bool arrange_routing(KernelRequest& request, const Operand& whole, std::span<const Operand> parts) {
  for (Operand& input : request.inputs) input.require_contiguous();
  return whole.bounded.empty() && request.inputs[0].bounded.empty() &&
         std::ranges::all_of(
             parts, [](const Operand& part) { return part.bounded.empty() || part.bounded[0].axis == 0; });
}

/// A `Lookup<int64, 1>` in a part's queue.
Fields queue_lookup(const KernelRequest& request, std::size_t part, std::int64_t rows,
                    std::int64_t row_stride) {
  const std::int64_t queue_bytes = request.inputs[0].sizes[1] * size_of(DType::int64);
  return Fields(Pointer::input(0) + static_cast<std::int64_t>(part) * queue_bytes, rows, row_stride);
}

}  // namespace

Prepared prepare_gather(KernelRequest& request) {
  const Indexing indexing = indexing_for(request, request.inputs[0], request.outputs[0]);
  return kernel_of({gather_call(Gpu::of(request), request.inputs[0].dtype,
                                indexing.space([](std::size_t) { return true; }), indexing.lookup_type,
                                indexing.lookup, Pointer::input(0), Pointer::output())},
                   0, Launch::guarded);
}

Prepared prepare_scatter_add(KernelRequest& request) {
  const Operand& table = request.outputs[0];
  Gpu& gpu = Gpu::of(request);
  return indexing_for(request, table, request.inputs[0])
      .scatter(gpu, zero_call(gpu, Pointer::output(), table.count(), size_of(table.dtype)), table.dtype,
               "add", Pointer::input(0));
}

Prepared prepare_scatter(KernelRequest& request) {
  const Operand& table = request.outputs[0];
  const Indexing indexing(Indexing::Form::slices, 0, table, request.inputs[1], request.inputs[2]);
  Gpu& gpu = Gpu::of(request);
  const KernelCall copy = copy_call(gpu, table.sizes, size_of(table.dtype), Pointer::input(0),
                                    request.inputs[0].strides, Pointer::output(), table.strides);
  // The operator has checked that "combine" is one of five names.
  Kernel kernel =
      indexing.scatter(gpu, copy, table.dtype, request.attribute(attr::combine), Pointer::input(2));
  kernel.aliases = {{.output = 0, .input = 0}};
  return kernel;
}

Prepared prepare_dispatch_rows(KernelRequest& request) {
  const Operand& whole = request.inputs[1];
  if (!arrange_routing(request, whole, request.outputs)) return std::nullopt;
  const std::int64_t width = whole.count() / whole.sizes[0];
  KernelCalls calls;
  for (const Operand& part : request.outputs) {
    const Space space({part.sizes[0], width}, {{0, 1}, {1, 0}, {width, 1}}, BoundedSize::of(part));
    calls.push_back(gather_call(Gpu::of(request), whole.dtype, space, "Lookup<int64, 1>",
                                queue_lookup(request, calls.size(), whole.sizes[0], width), Pointer::input(1),
                                Pointer::output(calls.size())));
  }
  return kernel_of(calls, 0, Launch::guarded);
}

Prepared prepare_collect_rows(KernelRequest& request) {
  const Operand& whole = request.outputs[0];
  const std::span parts = std::span(request.inputs).subspan(1);
  if (!arrange_routing(request, whole, parts)) return std::nullopt;
  Sort sort{1, 0};
  for (const Operand& part : parts) sort.length += part.sizes[0];
  const Pointer addresses = Pointer::scratch() + sort.scratch_bytes();

  Gpu& gpu = Gpu::of(request);
  KernelCalls calls;
  Pointer entries = Pointer::scratch();
  for (std::int64_t i = 0; const Operand& part : parts) {
    const Count rows{part.sizes[0], BoundedSize::of(part)};
    calls.emplace_back(gpu, "ListQueue",
                       Fields(rows, queue_lookup(request, i, whole.sizes[0], 1), i, Pointer::input(1 + i),
                              addresses, entries),
                       blocks_for(rows.most));
    entries = entries + rows.most * std::int64_t{sizeof(Ranked)};
    ++i;
  }
  const Pointer sorted = sort.add_calls(gpu, calls);
  add_stage(calls, {gpu, fmt::format("CollectRows<{}>", whole.dtype),
                    Fields(whole.count(), divisor(whole.count() / whole.sizes[0]), sort.length, sorted,
                           addresses, Pointer::output()),
                    blocks_for(whole.count())});
  return kernel_of(calls, sort.scratch_bytes() + std::ssize(parts) * std::int64_t{sizeof(void*)},
                   Launch::guarded);
}

}  // namespace engine::cuda
