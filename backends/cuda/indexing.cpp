#include "cuda/kernels.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

constexpr std::int64_t busy_threads = 1 << 16;
/// Every owner reads all the indices, so more of them gain little.
constexpr std::int64_t max_owners = 32;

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

  Space space(const Ints& of) const { return {of, {table_strides, index_strides, part_strides}}; }

  KernelCall scatter_call(Gpu& gpu, DType dtype, std::string_view combine, Pointer part) const {
    Ints free_sizes = sizes;
    Ints serial_sizes(sizes.size(), 1);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (is_serial[axis]) std::swap(free_sizes[axis], serial_sizes[axis]);
    }
    const Space free = space(free_sizes);
    const Space serial = space(serial_sizes);
    const std::int64_t useful = std::min({busy_threads / free.count(), serial.count(), max_owners});
    const auto owners =
        static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::max<std::int64_t>(useful, 1)));
    return KernelCall(gpu,
                      fmt::format("Scatter<{}, Combine::{}, {}, {}, {}>", dtype, combine, lookup_type,
                                  free.rank(), serial.rank()),
                      Fields(free, serial, lookup, owners, Pointer::output(), part),
                      blocks_for(free.count() * owners))
        .at_stage(1);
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

}  // namespace

Prepared prepare_gather(KernelRequest& request) {
  const Indexing indexing = indexing_for(request, request.inputs[0], request.outputs[0]);
  const Space space = indexing.space(indexing.sizes);
  const std::string type = fmt::format("Gather<{}, {}, {}>", bits_of_size(size_of(request.inputs[0].dtype)),
                                       indexing.lookup_type, space.rank());
  return kernel_of(
      {{Gpu::of(request), type, Fields(space, indexing.lookup, Pointer::input(0), Pointer::output()),
        blocks_for(space.count())}},
      0, Launch::guarded);
}

Prepared prepare_scatter_add(KernelRequest& request) {
  const Operand& table = request.outputs[0];
  Gpu& gpu = Gpu::of(request);
  return kernel_of({zero_call(gpu, Pointer::output(), table.count(), size_of(table.dtype)),
                    indexing_for(request, table, request.inputs[0])
                        .scatter_call(gpu, table.dtype, "add", Pointer::input(0))},
                   0, Launch::guarded);
}

Prepared prepare_scatter(KernelRequest& request) {
  const Operand& table = request.outputs[0];
  const Indexing indexing(Indexing::Form::slices, 0, table, request.inputs[1], request.inputs[2]);
  Gpu& gpu = Gpu::of(request);
  // The operator has checked that "combine" is one of five names.
  return kernel_of(
      {copy_call(gpu, table.sizes, size_of(table.dtype), Pointer::input(0), request.inputs[0].strides,
                 Pointer::output(), table.strides),
       indexing.scatter_call(gpu, table.dtype, request.attribute(attr::combine), Pointer::input(2))},
      0, Launch::guarded);
}

}  // namespace engine::cuda
