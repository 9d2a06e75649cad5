#include "io/mindspore/proto.hpp"

#include "core/tensor_detail.hpp"
#include "io/bytes.hpp"
#include "io/external_data.hpp"
#include "io/mindspore/codes.hpp"
#include "io/protobuf/wire.hpp"

namespace engine::detail::mindir {
namespace {

constexpr int max_attribute_depth = 32;

std::optional<DType> dtype_from_code(std::int64_t code) {
  constexpr std::int64_t other_float64 = 17;
  const auto found = std::ranges::find(dtype_codes, code, &DTypeCodes::element);
  if (found != std::end(dtype_codes)) return found->dtype;
  return code == other_float64 ? std::optional(DType::float64) : std::nullopt;
}

struct TensorProto {
  explicit TensorProto(std::string_view message) {
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: fields.append_to(dims); break;
        case 2: code = fields.integer(); break;
        case 7: name = fields.bytes(); break;
        case 9: data = fields.bytes(); break;
        case 12: external = fields.bytes(); break;
        case 16: is_compressed = fields.integer() != 0; break;
        default: break;
      }
    }
  }

  std::optional<TensorType> type() const {
    const std::optional<DType> dtype = dtype_from_code(code);
    if (!dtype) return std::nullopt;
    return TensorType{*dtype, dims == std::vector<std::int64_t>{-2} ? Shape::unranked() : Shape(Ints(dims))};
  }

  std::vector<std::int64_t> dims;
  std::int64_t code = 0;
  std::string_view name;
  std::string_view data;
  std::string_view external;
  bool is_compressed = false;
};

struct AttributeProto {
  explicit AttributeProto(std::string_view message) {
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: name = fields.bytes(); break;
        case 2:
        case 8: fields.append_to(floats); break;
        case 3:
        case 10: fields.append_to(integers); break;
        case 4:
        case 9: fields.append_to(doubles); break;
        case 5:
        case 11: texts.push_back(fields.bytes()); break;
        case 6:
        case 12: tensors.push_back(fields.bytes()); break;
        case 15: form = fields.bytes(); break;
        case 16: type = fields.integer(); break;
        case 17: values.push_back(fields.bytes()); break;
        default: break;
      }
    }
  }

  /// Of a result that is one tensor.
  std::optional<TensorType> declared_type() const {
    const bool is_one_tensor = form.empty() ? type == tensors_type : form.find('[') == std::string_view::npos;
    return is_one_tensor && tensors.size() == 1 ? TensorProto(tensors[0]).type() : std::nullopt;
  }

  Items scalars() const {
    Items items;
    for (const float number : floats) items.emplace_back(double{number});
    for (const double number : doubles) items.emplace_back(number);
    for (const std::int64_t number : integers)
      items.push_back(type == bool_type ? Item(number != 0) : Item(Dim(number)));
    for (const std::string_view text : texts) items.emplace_back(text);
    return items;
  }

  std::string_view name;
  std::string_view form;  // the older encoding's word for the type, such as "scalar:Tuple[value1,]"
  std::int64_t type = 0;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<std::int64_t> integers;
  std::vector<std::string_view> texts;
  std::vector<std::string_view> tensors;
  std::vector<std::string_view> values;
};

InputProto parse_input(std::string_view message) {
  InputProto input;
  std::vector<std::string_view> tensors;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) input.name = fields.bytes();
    if (fields.number() == 2) tensors.push_back(fields.bytes());
    if (fields.number() != 5) continue;
    const AttributeProto other(fields.bytes());
    if (other.type != scalar_type || other.tensors.empty()) continue;
    input.type = TensorProto(other.tensors[0]).type();
    if (input.type) input.type->shape = {};
  }
  if (!input.type && tensors.size() == 1) input.type = TensorProto(tensors[0]).type();
  return input;
}

class Parser {
 public:
  explicit Parser(const std::filesystem::path& path) : path_(path), file_(map_file(path)) {}

  ModelProto parse() {
    std::string_view main;
    std::vector<std::string_view> functions;
    for (Fields fields(file_.bytes); fields.next();) {
      if (fields.number() == 7) main = fields.bytes();
      if (fields.number() == 8) functions.push_back(fields.bytes());
      if (fields.number() == 10 && fields.integer() == 0) unsupported("a big-endian model");
      if (fields.number() == 12) parse_primitive(fields.bytes());
    }
    if (main.empty()) fail<FileError>("this is not a MindIR model, or it is encrypted: it has no graph");
    model_.main = parse_graph(main);
    for (const std::string_view message : functions) {
      GraphProto function = parse_graph(message);
      define(model_.functions, function.name, std::move(function));
    }
    model_.file = file_.owner;
    return std::move(model_);
  }

 private:
  struct ExternalFile {
    SharedBytes content;
    std::size_t bytes_used = 0;
  };

  template <class Map>
  static void define(Map& map, std::string_view name, typename Map::mapped_type&& value) {
    if (!map.emplace(name, std::move(value)).second) fail<FileError>("the name '{}' is defined twice", name);
  }

  void parse_primitive(std::string_view message) {
    std::string_view name;
    Primitive primitive;
    for (Fields fields(message); fields.next();) {
      if (fields.number() == 1) name = fields.bytes();
      if (fields.number() == 2) primitive.op_type = fields.bytes();
      if (fields.number() != 3) continue;
      const AttributeProto attribute(fields.bytes());
      primitive.attributes[attribute.name] = value_of(attribute);
    }
    define(primitives_, name, std::make_shared<const Primitive>(std::move(primitive)));
  }

  GraphProto parse_graph(std::string_view message) {
    GraphProto graph;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: parse_node(fields.bytes(), graph); break;
        case 2: graph.name = fields.bytes(); break;
        case 3: parse_weight(TensorProto(fields.bytes())); break;
        case 5: graph.inputs.push_back(parse_input(fields.bytes())); break;
        case 6:
          if (!graph.output.empty()) unsupported("a graph with several outputs that are not a tuple");
          graph.output = parse_input(fields.bytes()).name;
          break;
        case 10: unsupported("a map parameter");
        default: break;
      }
    }
    if (graph.output.empty()) fail<FileError>("the graph '{}' has no output", graph.name);
    return graph;
  }

  void parse_weight(const TensorProto& weight) {
    with_context([&] { define(model_.weights, weight.name, tensor_of(weight)); },
                 [&] { return fmt::format("weight '{}'", weight.name); });
  }

  void parse_node(std::string_view message, GraphProto& graph) {
    NodeProto node;
    Primitive own;
    std::vector<AttributeProto> attributes;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: node.inputs.push_back(fields.bytes()); break;
        case 2: node.output = fields.bytes(); break;
        case 4: own.op_type = fields.bytes(); break;
        case 5: attributes.emplace_back(fields.bytes()); break;
        case 7: node.scope = fields.bytes(); break;
        default: break;
      }
    }
    const bool is_reference = own.op_type.starts_with(reference_prefix);
    for (const AttributeProto& attribute : attributes) {
      if (is_reference ? attribute.name == "shape" : attribute.form.starts_with("shape:")) {
        node.type = attribute.declared_type();
      } else {
        own.attributes[attribute.name] = value_of(attribute);
      }
    }
    if (own.op_type == "Constant") {
      if (!own.attributes.contains("value")) fail<FileError>("the constant '{}' has no value", node.output);
      return define(model_.constants, node.output, std::move(own.attributes.at("value")));
    }
    if (!is_reference) {
      node.primitive = std::make_shared<const Primitive>(std::move(own));
    } else if (const auto name = own.op_type.substr(reference_prefix.size()); primitives_.contains(name)) {
      if (!own.attributes.empty()) unsupported("the attribute '{}' of a node", own.attributes.begin()->first);
      node.primitive = primitives_.at(name);
    } else {
      node.callee = name;
    }
    graph.nodes.push_back(std::move(node));
  }

  Item value_of(const AttributeProto& attribute, int depth = 0) {
    if (depth > max_attribute_depth) fail<FileError>("attributes nest deeper than {}", max_attribute_depth);
    const std::string_view form = attribute.form;
    const std::int64_t type = attribute.type;
    if (form.starts_with("Monad:") || type == state_token_type || type == io_token_type) return Token();
    if (form == "none" || type == none_type) return None();
    if (type == tuple_type || type == list_type) {
      Items items;
      for (const std::string_view item : attribute.values)
        items.push_back(value_of(AttributeProto(item), depth + 1));
      return Tuple(std::move(items));
    }
    if (type > tensors_type) return Opaque();
    if (form.find('[') != std::string_view::npos)
      return attribute.tensors.empty() ? Item(Tuple(attribute.scalars())) : Item(Opaque());
    if (attribute.tensors.size() == 1) {
      const TensorProto tensor(attribute.tensors[0]);
      if (!tensor.type()) return Opaque();
      const bool is_dtype = tensor.dims.empty() && tensor.data.empty();
      return is_dtype ? Item(tensor.type()->dtype) : Item(tensor_of(tensor));
    }
    const Items scalars = attribute.scalars();
    return scalars.size() == 1 ? scalars[0] : Opaque();
  }

  Tensor tensor_of(const TensorProto& tensor) {
    const std::optional<TensorType> type = tensor.type();
    if (!type) unsupported("the element type {}", tensor.code);
    if (tensor.is_compressed) unsupported("a compressed tensor");
    validate(*type);
    return tensor.external.empty() ? file_.tensor(tensor.data, *type) : read_external(tensor.external, *type);
  }

  Tensor read_external(std::string_view message, const TensorType& type) {
    std::string_view location;
    std::size_t offset = 0;
    std::size_t length = 0;
    for (Fields fields(message); fields.next();) {
      if (fields.number() == 1) location = fields.bytes();
      if (fields.number() == 2) offset = fields.integer();
      if (fields.number() == 3) length = fields.integer();
    }
    const std::filesystem::path path = locate_external_file(path_, location);
    return about_file(path, [&] {
      auto& [content, bytes_used] = external_files_[path];
      if (!content.owner) content = map_file(path);
      if (content.bytes[0] != 1) unsupported("a big-endian or encrypted data file");
      const std::string_view part = content.bytes.substr(std::min(offset, content.bytes.size()), length);
      if ((bytes_used += part.size()) > content.bytes.size()) fail<FileError>("the tensors overlap");
      return content.tensor(part, type);
    });
  }

  const std::filesystem::path& path_;
  SharedBytes file_;
  std::map<std::filesystem::path, ExternalFile> external_files_;
  std::map<std::string_view, std::shared_ptr<const Primitive>> primitives_;
  ModelProto model_;
};

}  // namespace

ModelProto parse_model(const std::filesystem::path& path) {
  return parse_protobuf("a MindIR model", [&] { return Parser(path).parse(); });
}

}  // namespace engine::detail::mindir
