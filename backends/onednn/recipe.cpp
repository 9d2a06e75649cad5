#include "onednn/recipe.hpp"

#include <fmt/core.h>

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "onednn/threads.hpp"
#include "ops/layout.hpp"

namespace engine::onednn {

using namespace detail;

namespace {

dnnl::memory::data_type type_of(DType dtype) {
  using enum dnnl::memory::data_type;
  switch (dtype) {
    case DType::float32: return f32;
    case DType::bfloat16: return bf16;
    case DType::uint8: return u8;
    case DType::int8: return s8;
    case DType::int32: return s32;
    default: throw Declined();
  }
}

/// Layouts can be compared but not printed, so each gets a number.
std::ptrdiff_t number_of(const Layout& layout) {
  static std::mutex mutex;
  static auto* const seen = new std::vector<Layout>();
  const std::scoped_lock lock(mutex);
  const std::ptrdiff_t number = std::ranges::find(*seen, layout) - seen->begin();
  if (number == std::ssize(*seen)) seen->push_back(layout);
  return number;
}

void* address_of(const Buffer& buffer, const KernelArgs& args) {
  switch (buffer.kind) {
    case Buffer::Kind::input: return args.inputs[buffer.position];
    case Buffer::Kind::output: return args.outputs[buffer.position];
    case Buffer::Kind::scratch: return static_cast<std::byte*>(args.scratch) + buffer.position;
    default: return buffer.constant.data();
  }
}

}  // namespace

const dnnl::engine& cpu() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

Layout layout_of(DType dtype, const Ints& sizes, const Ints& strides) {
  return {Sizes(sizes.begin(), sizes.end()), type_of(dtype), Sizes(strides.begin(), strides.end())};
}

Layout any_layout(DType dtype, const Ints& sizes) {
  return {Sizes(sizes.begin(), sizes.end()), type_of(dtype), dnnl::memory::format_tag::any};
}

void require_channels_last(Operand& operand) {
  operand.require_order(order_with_last(operand.sizes.size(), {1}));
}

dnnl::primitive_attr Recipe::attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

Buffer Recipe::temporary(const Layout& layout) {
  const std::int64_t bytes = round_up(static_cast<std::int64_t>(layout.get_size()), 64);
  return {layout, Buffer::Kind::scratch,
          static_cast<std::size_t>(std::exchange(scratch_bytes_, scratch_bytes_ + bytes))};
}

Buffer Recipe::reordered(const Buffer& input, const Layout& wanted) {
  if (input.layout == wanted) return input;
  const Operand& operand = request_.inputs[input.position];
  if (!operand.constant.defined() ||
      !same_layout(operand.sizes, operand.strides, operand.constant.strides())) {
    Buffer copy = temporary(wanted);
    reorder(input, copy);
    return copy;
  }
  const Tensor copy =
      request_.weights->get(operand.constant, fmt::format("onednn {}", number_of(wanted)), [&] {
        Tensor bytes = Tensor::empty({wanted.get_size()}, DType::uint8);
        dnnl::memory from(input.layout, cpu(), operand.constant.data());
        dnnl::memory to(wanted, cpu(), bytes.data());
        dnnl::reorder(from, to).execute(dnnl::stream(cpu()), from, to);
        return bytes;
      });
  return {wanted, Buffer::Kind::constant, 0, copy};
}

void Recipe::reorder(const Buffer& from, const Buffer& to) {
  calls_.push_back(prepared(dnnl::reorder::primitive_desc(cpu(), from.layout, cpu(), to.layout, attributes()),
                            {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}));
}

void Recipe::add(const dnnl::primitive_desc_base& description, Arguments arguments) {
  if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) throw Declined();
  uses_amx_ = std::string_view(description.impl_info_str()).find("amx") != std::string_view::npos;
  calls_.push_back(prepared(description, std::move(arguments)));
}

Recipe::Call Recipe::prepared(const dnnl::primitive_desc_base& description, Arguments arguments) {
  if (description.scratchpad_desc().get_size() > 0)
    arguments.emplace_back(DNNL_ARG_SCRATCHPAD, temporary(description.scratchpad_desc()));
  return {dnnl::primitive(description.get()), std::move(arguments)};
}

void Recipe::execute(const Call& call, const KernelArgs& args) {
  try {
    std::unordered_map<int, dnnl::memory> memories;
    for (const auto& [role, buffer] : call.arguments)
      memories.try_emplace(role, buffer.layout, cpu(), address_of(buffer, args));
    call.primitive.execute(dnnl::stream(cpu()), memories);
  } catch (const dnnl::error& error) {
    fail<RuntimeError>("oneDNN: {}", error.what());
  }
}

Kernel Recipe::kernel() const {
  return {[calls = calls_, last_step = last_step_, threads = request_.threads](const KernelArgs& args) {
            const ThreadCount count(threads);
            for (const Call& call : calls) execute(call, args);
            if (last_step) last_step(args);
          },
          scratch_bytes_};
}

}  // namespace engine::onednn
