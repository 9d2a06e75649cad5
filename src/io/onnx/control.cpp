#include "io/onnx/converter.hpp"
#include "io/onnx/model.hpp"
#include "io/onnx/repeat.hpp"

namespace engine::detail::onnx {
namespace {

Tensors tensors_of(std::span<const Item> items) {
  Tensors tensors;
  for (const Item& item : items) tensors.push_back(item.as_tensor());
  return tensors;
}

Items convert_if(Call& call) {
  const std::array arms{&call.graph("else_branch"), &call.graph("then_branch")};
  const Condition condition = call.condition(0);
  if (const std::optional<bool> known = call.cases().known(condition)) return call.run(*arms[*known ? 1 : 0]);
  std::optional<Ints> first_ranks;
  return either(cast(call[0], DType::boolean), [&](bool truth) {
    Items results = call.run(*arms[truth ? 1 : 0]);
    Ints ranks;
    for (const Item& result : results)
      ranks.push_back(result.tensor.defined() ? std::ssize(result.tensor.shape()) : 0);
    if (first_ranks && ranks != *first_ranks) call.cases().split_on(condition);
    first_ranks = ranks;
    return results;
  });
}

/// Per carried value, whether the body does nothing with it but append an item.
std::vector<bool> only_appended_to(const GraphProto& body) {
  std::unordered_map<std::string_view, std::size_t> uses = count_uses(body);
  std::set<std::pair<std::string_view, std::string_view>> appends;
  for (const NodeProto& node : body.nodes) {
    if (node.op_type == "SequenceInsert" && is_default_domain(node.domain) && node.inputs.size() == 2 &&
        node.outputs.size() == 1)
      appends.emplace(node.inputs[0], node.outputs[0]);
  }
  std::vector<bool> all;
  for (std::size_t i = 2; i < body.inputs.size(); ++i) {
    const std::string_view before = body.inputs[i].name;
    const std::string_view after = body.outputs[i - 1].name;
    all.push_back(uses[before] == 1 && uses[after] == 1 && appends.contains({before, after}));
  }
  return all;
}

/// The counter and the condition are scalars, unless the body declares them as vectors.
Tensor as_declared(const Tensor& scalar, const ValueInfoProto& input) {
  return input.type.shape && !input.type.shape->empty() ? reshape(scalar, {1}) : scalar;
}

class LoopConversion {
 public:
  explicit LoopConversion(Call& call) : call_(call), body_(call.graph("body")) {
    if (body_.inputs.size() != std::max<std::size_t>(call.input_count(), 2) ||
        body_.outputs.size() + 1 < body_.inputs.size())
      fail<FileError>("its body has the wrong number of inputs or outputs");
    // That is how exporters write a Python list. If it starts empty, it is collected as a scan output is.
    is_collected_ = only_appended_to(body_);
    for (std::size_t i = 0; i < is_collected_.size(); ++i) {
      const Item& initial = call.item(2 + i);
      if (!initial.sequence || initial.is_present.defined() || initial.sequence->length() != 0)
        is_collected_[i] = false;
    }
  }

  Items run() {
    Items initial;
    for (std::size_t i = 0; i < is_collected_.size(); ++i) {
      if (!is_collected_[i]) initial.push_back(call_.item(2 + i));
    }
    LoopLimit limit{call_.optional_input(0), {}, call_.optional_input(1)};
    if (const Shape steps = call_.has_input(0) && call_[0].shape().is_static() ? call_.elements(0) : Shape();
        steps.size() == 1 && steps[0] != unknown_element())
      limit.known_steps = steps[0];
    const LoopResult result =
        repeat(limit, carried_.flatten(initial), body_.outputs.size() - 1 - initial.size(),
               [this](const Tensor& counter, const Tensors& state) { return step(counter, state); });

    Items outputs =
        interleaved(result.state, [&](std::size_t /*value*/, std::size_t row) { return result.rows[row]; });
    for (std::size_t row = std::ranges::count(is_collected_, true); row < result.rows.size(); ++row)
      outputs.emplace_back(result.rows[row].stacked());
    return outputs;
  }

 private:
  /// The carried values, with `collected(value, row)` in the place of those that are collected.
  template <class Collected>
  Items interleaved(const Tensors& state, const Collected& collected) const {
    Items items = carried_.restore(state);
    for (std::ptrdiff_t value = 0, row = 0; value < std::ssize(is_collected_); ++value) {
      if (is_collected_[value]) items.insert(items.begin() + value, collected(value, row++));
    }
    return items;
  }

  LoopStep step(const Tensor& counter, const Tensors& state) {
    Items arguments = interleaved(state, [&](std::size_t value, std::size_t /*row*/) {
      return Sequence(Sequence::Listed{call_.sequence(2 + value).dtype(), {}});
    });
    arguments.insert(arguments.begin(), {as_declared(counter, body_.inputs[0]),
                                         as_declared(Tensor::scalar(true), body_.inputs[1])});
    const Items results = call_.run(body_, arguments);
    Items next;
    Tensors rows;
    for (std::size_t i = 0; i + 1 < results.size(); ++i) {
      const Item& result = results[1 + i];
      if (i >= is_collected_.size()) {
        rows.push_back(result.as_tensor());
      } else if (is_collected_[i] && result.sequence) {
        rows.push_back(result.sequence->at(Tensor::scalar(0)));
      } else {
        next.push_back(result);
      }
    }
    return {carried_.flatten(next), rows, call_.has_input(1) ? results[0].as_tensor() : Tensor()};
  }

  Call& call_;
  const GraphProto& body_;
  std::vector<bool> is_collected_;  // per carried value
  Crossing carried_;
};

/// The last states, and then the rows of each scan output.
Tensors scan_subgraph(const Call& call, const GraphProto& body, const Tensors& state,
                      const Tensors& sequences) {
  if (body.outputs.size() < state.size()) fail<FileError>("its body has too few outputs");
  const auto step = [&](const Tensors& now, const Tensors& rows) {
    Items arguments(now.begin(), now.end());
    arguments.insert(arguments.end(), rows.begin(), rows.end());
    const Tensors results = tensors_of(call.run(body, arguments));
    return LoopStep{{results.begin(), results.begin() + std::ssize(now)},
                    {results.begin() + std::ssize(now), results.end()}};
  };
  LoopResult result = scan(state, sequences, body.outputs.size() - state.size(), step);
  for (const Sequence& rows : result.rows) result.state.push_back(rows.stacked());
  return result.state;
}

std::int64_t entry(const Ints& list, std::size_t i) { return i < list.size() ? list[i] : 0; }

/// In opset 8 everything has a batch axis in front, and each sequence may have a length.
Tensors convert_batched_scan(Call& call, const GraphProto& body, std::size_t states) {
  const Ints directions = call.integers("directions", {});
  Tensors batches;
  for (std::size_t i = 1; i < call.input_count(); ++i) batches.push_back(call[i]);
  if (call.has_input(0)) batches.push_back(call[0]);
  const auto scan_example = [&](const Tensors& /*state*/, const Tensors& rows) {
    const Dim longest = rows[states].dim(0);
    const Dim length = call.has_input(0) ? tensor_as_sizes(rows.back())[0] : longest;
    Tensors sequences;
    for (std::size_t i = states; i + 1 < call.input_count(); ++i) {
      const Tensor used = slice(rows[i], 0, 0, length);
      sequences.push_back(entry(directions, i - states) != 0 ? flip(used, 0) : used);
    }
    Tensors results = scan_subgraph(
        call, body, {rows.begin(), rows.begin() + static_cast<std::ptrdiff_t>(states)}, sequences);
    for (std::size_t i = states; i < results.size(); ++i) results[i] = with_length(results[i], 0, longest);
    return LoopStep{{}, results};
  };
  Tensors outputs;
  for (const Sequence& rows : scan({}, batches, body.outputs.size(), scan_example).rows)
    outputs.push_back(rows.stacked());
  return outputs;
}

Tensors convert_scan(Call& call) {
  const GraphProto& body = call.graph("body");
  const std::int64_t scanned = call.required("num_scan_inputs").integer;
  const auto given = static_cast<std::int64_t>(call.input_count()) - (call.opset() < 9 ? 1 : 0);
  if (scanned < 1 || scanned > given) fail<FileError>("num_scan_inputs is out of range");
  const auto states = static_cast<std::size_t>(given - scanned);
  if (call.opset() < 9) return convert_batched_scan(call, body, states);

  const Ints input_axes = call.integers("scan_input_axes", {});
  const Ints input_directions = call.integers("scan_input_directions", {});
  const Ints output_axes = call.integers("scan_output_axes", {});
  const Ints output_directions = call.integers("scan_output_directions", {});
  Tensors state = call.inputs();
  Tensors sequences;
  for (std::size_t i = 0; states + i < state.size(); ++i) {
    const Tensor rows = move_axis(state[states + i], entry(input_axes, i), 0);
    sequences.push_back(entry(input_directions, i) != 0 ? flip(rows, 0) : rows);
  }
  state.resize(states);
  Tensors outputs = scan_subgraph(call, body, state, sequences);
  for (std::size_t i = 0; states + i < outputs.size(); ++i) {
    Tensor& rows = outputs[states + i];
    rows = move_axis(entry(output_directions, i) != 0 ? flip(rows, 0) : rows, 0, entry(output_axes, i));
  }
  return outputs;
}

Items convert_sequence_map(Call& call) {
  const GraphProto& body = call.graph("body");
  const auto map_at = [&](const Tensor& position) {
    Items arguments;
    for (std::size_t i = 0; i < call.input_count(); ++i)
      arguments.emplace_back(call.item(i).sequence ? call.sequence(i).at(position) : call[i]);
    return tensors_of(call.run(body, arguments));
  };
  const Dim length = call.sequence(0).length();
  if (call.sequence(0).listed() == nullptr || length == 0) {
    const auto step = [&](const Tensor& counter, const Tensors& /*state*/) {
      return LoopStep{{}, map_at(counter)};
    };
    const std::vector<Sequence> mapped =
        repeat({as_scalar(length), length}, {}, body.outputs.size(), step).rows;
    return {mapped.begin(), mapped.end()};
  }
  std::vector<Tensors> columns(body.outputs.size());
  for (std::int64_t position = 0; position < length.value(); ++position) {
    const Tensors results = map_at(Tensor::scalar(position));
    for (std::size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i]);
  }
  Items outputs;
  for (const Tensors& column : columns) outputs.emplace_back(Sequence::Listed{column[0].dtype(), column});
  return outputs;
}

}  // namespace

Converters control_converters() {
  return {
      {"If", convert_if},
      {"Loop", [](Call& call) { return LoopConversion(call).run(); }},
      {"Scan", convert_scan},
      {"SequenceMap", convert_sequence_map},
  };
}

}  // namespace engine::detail::onnx
