// The file format is MindSpore's, in proto2:
//   Print  { repeated Value value = 1; }
//   Value  { oneof { string desc = 1; Tensor tensor = 2; } }
#include "core/log.hpp"
#include "core/run_context.hpp"
#include "core/thread_context.hpp"
#include "engine/ops/debug.hpp"
#include "io/bytes.hpp"
#include "io/protobuf/tensor_message.hpp"
#include "io/protobuf/wire.hpp"
#include "ops/families.hpp"

namespace engine {
namespace detail {
namespace {

std::string encode(const Printed& item) {
  std::string message;
  {
    protozero::pbf_writer print(message);
    protozero::pbf_writer value(print, 1);
    if (const auto* tensor = std::get_if<Tensor>(&item)) {
      TensorMessage::of(*tensor).write(value, 2);
    } else {
      value.add_string(1, std::get<std::string>(item));
    }
  }
  return message;
}

Tensor decode_tensor(const SharedBytes& file, std::string_view message) {
  const TensorMessage tensor = TensorMessage::parse(message);
  return file.tensor(tensor.content, tensor.tensor_type()).clone();
}

std::vector<Printed> decode(const SharedBytes& file) {
  std::vector<Printed> items;
  for (Fields print(file.bytes); print.next();) {
    if (print.number() != 1) continue;
    for (Fields value(print.bytes()); value.next();) {
      if (value.number() == 1) items.emplace_back(std::string(value.bytes()));
      if (value.number() == 2) items.emplace_back(decode_tensor(file, value.bytes()));
    }
  }
  if (items.empty()) fail<FileError>("this is not a print file: it has no strings or tensors");
  return items;
}

Kernel print_kernel(KernelRequest& request) {
  Strings texts = request.attribute(attr::texts);
  texts.resize(request.inputs.size() + 1);
  return {[texts, inputs = request.inputs](const KernelArgs& args) {
    const auto tensor = [&](std::size_t i) {
      return Tensor::wrap(args.inputs[i], inputs[i].dtype, inputs[i].sizes);
    };
    std::string line = texts[0];
    for (std::size_t i = 0; i < inputs.size(); ++i) line.append(to_string(tensor(i))).append(texts[i + 1]);
    if (const std::filesystem::path* print_file = args.context->print_file) {
      const bool is_lone_tensor = texts == Strings{"", ""};
      about_file(*print_file, [&] {
        append_to_file(*print_file, encode(is_lone_tensor ? Printed(tensor(0)) : Printed(line)));
      });
      return;
    }
    log_line(line);
  }};
}

DTypes check_print(const OpCall& call) {
  if (call.attribute(attr::texts).size() > call.inputs.size() + 1) {
    fail("{} tensors have room for at most {} texts around them", call.inputs.size(), call.inputs.size() + 1);
  }
  return {};
}

}  // namespace

Ops print_ops() {
  return {{.name = "print",
           .summary = "prints one line, with each tensor after the text of its position",
           .inputs = {0, Arity::any},
           .attributes = {defaulted(attr::texts, Strings())},
           .has_effect = true,
           .dtypes = check_print,
           .shapes = [](const OpCall&) { return Shapes(); },
           .reference = print_kernel}};
}

void PrintLine::print() const { engine::apply(builtin(op::print), tensors_, {attr::texts(texts_)}); }

void PrintLine::add_number(const Tensor& number) {
  if (number.dtype() == DType::boolean) return add(number.item<bool>() ? "True" : "False");
  const std::string text =
      dispatch(number.dtype(), [&]<class T>() { return fmt::to_string(+number.item<Computed<T>>()); });
  add(text);
  if (is_floating(number.dtype()) && text.find_first_not_of("-0123456789") == std::string::npos) add(".0");
}

}  // namespace detail

PrintToFile::PrintToFile(const std::filesystem::path& path) {
  detail::about_file(path, [&] { detail::AtomicFile(path).commit(); });
  path_ = std::filesystem::absolute(path);
  outer_ = std::exchange(detail::thread_context().print_file, &path_);
}

PrintToFile::~PrintToFile() { detail::thread_context().print_file = outer_; }

std::vector<Printed> parse_print(const std::filesystem::path& path) {
  return detail::about_file(path, [&] {
    return detail::parse_protobuf("a print file", [&] { return detail::decode(detail::map_file(path)); });
  });
}

}  // namespace engine
