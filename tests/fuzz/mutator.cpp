// Changes one value, field or element of a file and keeps the rest well formed. Changed bytes seldom get past
// the syntax of JSON or the lengths of protobuf, and so would not reach the importers, passes and kernels.
#include "mutator.hpp"

#include <array>
#include <cstring>
#include <engine/ops/registry.hpp>
#include <nlohmann/json.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

extern "C" std::size_t LLVMFuzzerMutate(char* bytes, std::size_t count, std::size_t capacity);

namespace {

using Json = nlohmann::ordered_json;

void collect(Json& value, std::vector<Json*>& all) {
  all.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& element : value) collect(element, all);
}

}  // namespace

std::string Mutator::bytes(std::string text) {
  const std::size_t count = text.size();
  text.resize(2 * count + 16);
  text.resize(LLVMFuzzerMutate(text.data(), count, text.size()));
  return text;
}

std::int64_t Mutator::integer(std::int64_t value) {
  constexpr std::array<std::int64_t, 10> extremes{33,        255,       65536,     INT32_MAX, INT32_MIN,
                                                  1LL << 32, 1LL << 40, 1LL << 62, INT64_MAX, INT64_MIN};
  switch (below(4)) {
    case 0: return extremes[below(extremes.size())];
    case 1: return static_cast<std::int64_t>(static_cast<std::uint64_t>(value) + below(5) - 2);
    default: return static_cast<std::int64_t>(below(15)) - 3;
  }
}

std::string Mutator::json(const std::string& text) {
  Json root = Json::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  if (root.is_discarded() || std::ranges::count(text, '[') > 2000) return bytes(text);  // copying recurses
  std::vector<Json*> all;
  collect(root, all);
  Json& value = *all[below(all.size())];
  const Json other = *all[below(all.size())];

  if (value.is_number() && below(8) > 0) {
    value = integer(value.is_number_integer() ? value.get<std::int64_t>() : 0);
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.contains("op") && below(2) == 0) {
    const auto ops = engine::registered_ops();
    value["op"] = ops[below(ops.size())]->name;
  } else if (value.is_string() && below(2) == 0) {
    const std::string inner = value;
    const auto dtype = static_cast<engine::DType>(below(13));
    value = inner.starts_with('{')       ? json(inner)
            : inner.starts_with("float") ? std::string(to_string(dtype))
                                         : bytes(inner);
  } else if (value.is_structured() && !value.empty()) {
    const auto element = std::next(value.begin(), static_cast<std::ptrdiff_t>(below(value.size())));
    if (value.is_array() && below(2) == 0) {
      value.insert(element, Json(*element));
    } else {
      value.erase(element);
    }
  } else {
    value = other;
  }
  return root.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Mutator::safetensors(const std::string& file) {
  std::uint64_t length = 0;
  if (file.size() < sizeof length) return bytes(file);
  std::memcpy(&length, file.data(), sizeof length);
  if (length > file.size() - sizeof length) return bytes(file);
  std::string header = file.substr(sizeof length, length);
  const std::string data = file.substr(sizeof length + length);
  if (const std::size_t checksum = header.find("engine.crc32"); checksum != std::string::npos)
    header[checksum] = '_';
  header = json(header);
  length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string Mutator::protobuf(const std::string& message) {
  struct Field {
    protozero::pbf_tag_type tag;
    protozero::pbf_wire_type type;
    std::string whole;
  };
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader reader(message); reader;) {
      const char* start = reader.data().data();
      reader.next();
      Field& field = fields.emplace_back(reader.tag(), reader.wire_type());
      reader.skip();
      field.whole.assign(start, reader.data().data());
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  if (fields.empty()) return bytes(message);

  // Most of a model is in one of its few fields, so half the choices go by size.
  std::size_t chosen = below(fields.size());
  if (below(2) == 0) {
    chosen = 0;
    for (std::size_t at = below(message.size()); at >= fields[chosen].whole.size(); ++chosen)
      at -= fields[chosen].whole.size();
  }
  Field& field = fields[chosen];
  const std::string old = std::exchange(field.whole, {});
  protozero::pbf_reader reader(old);
  reader.next();
  protozero::pbf_writer writer(field.whole);
  if (below(10) == 0) {
    field.whole = below(2) == 0 ? "" : old + fields[below(fields.size())].whole;
  } else if (field.type == protozero::pbf_wire_type::varint) {
    writer.add_int64(field.tag, integer(reader.get_int64()));
  } else if (field.type == protozero::pbf_wire_type::length_delimited) {
    writer.add_bytes(field.tag, protobuf(reader.get_bytes()));
  } else {
    field.whole = old;
    field.whole[old.size() - 1 - below(4)] = static_cast<char>(below(256));
  }
  std::string result;
  for (const Field& each : fields) result += each.whole;
  return result;
}
