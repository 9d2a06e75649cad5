#include "io/onnx/labels.hpp"

namespace engine::detail::onnx {

Labels known_texts(Model& model) {
  std::set<std::string> texts;
  for (const NodeProto& node : model.graph.nodes) {
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.name == "cats_strings" || attribute.name == "keys_strings")
        texts.insert(attribute.texts.begin(), attribute.texts.end());
      const Labels keys = attribute.name == "keys_tensor" ? model.decoded(attribute.tensor).labels : nullptr;
      if (keys) texts.insert(keys->begin(), keys->end());
    }
  }
  return std::make_shared<Strings>(texts.begin(), texts.end());
}

Labels unify_labels(Items& items) {
  std::vector<Item*> texts;
  for (Item& item : items) {
    if (item.labels) texts.push_back(&item);
  }
  if (std::ranges::all_of(texts, [&](const Item* item) { return item->labels == texts[0]->labels; }))
    return texts.empty() ? nullptr : texts[0]->labels;
  const auto all = std::make_shared<Strings>();
  std::map<std::string, std::int64_t> numbers;
  for (Item* item : texts) {
    std::vector<std::int64_t> table;
    for (const std::string& label : *item->labels) {
      const auto [entry, is_new] = numbers.emplace(label, std::ssize(*all));
      if (is_new) all->push_back(label);
      table.push_back(entry->second);
    }
    table.push_back(-1);
    *item = {translated(item->tensor, table), all};
  }
  return all;
}

Tensor find_item(const Item& keys, const Item& x, const Tensor& values) {
  if (bool(keys.labels) != bool(x.labels)) fail<FileError>("only one of its input and its keys is text");
  if (!keys.labels) return find_in(keys.tensor, x.as_tensor(), values);
  std::map<std::string_view, std::int64_t> positions;
  for (std::int64_t i = 0; const std::string& key : *keys.labels) positions[key] = i++;
  std::vector<std::int64_t> table;
  for (const std::string& label : *x.labels)
    table.push_back(positions.contains(label) ? positions[label] : keys.tensor.count());
  table.push_back(keys.tensor.count());
  const Tensor found = translated(x.tensor, table);
  return values.defined() ? gather(values, found) : found;
}

}  // namespace engine::detail::onnx
