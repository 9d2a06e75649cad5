// The graph is partitioned after its gradients are expanded. The backward pass, clipping and the optimizer
// are then ordinary operators, and the adjoint of each redistribution appears by itself.
#include <ranges>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "dist/agreement.hpp"
#include "dist/annotations.hpp"
#include "dist/gradient_sums.hpp"
#include "dist/passes.hpp"
#include "dist/propagation.hpp"
#include "dist/residence.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "ir/control_ops.hpp"
#include "kernel/ranks.hpp"
#include "ops/joint_moments.hpp"
#include "passes/passes.hpp"
#include "trace/recorder.hpp"

namespace engine::detail {

namespace {

/// What is whole must be the same on all ranks, random numbers included.
const Op& share_random_state_op() {
  static const Op op{
      .name = "share_random_state",
      .inputs = 0,
      .has_effect = true,
      .dtypes = [](const OpCall&) { return DTypes(); },
      .shapes = [](const OpCall&) { return Shapes(); },
      .reference =
          [](KernelRequest&) {
            return Kernel{
                [exchange = Exchange{Exchange::Kind::broadcast, dist::Group().ranks(), 0, DType::uint64, 1,
                                     "sharing the random state"}](const KernelArgs&) {
                  std::uint64_t state = random_state();
                  transport()->run(exchange, &state, &state);
                  random_state() = state;
                }};
          }};
  return op;
}

dist::Reduce as_reduce(Splitting::Combine combine) {
  using enum dist::Reduce;
  return std::array{sum, mean, max, min, prod}[static_cast<std::size_t>(combine)];
}

/// Records this rank's nodes into the same graph.
class Partitioner final : public Recorder {
 public:
  explicit Partitioner(Ir& graph) : Recorder(graph), layouts_(graph) {
    adopt_constants();
    for_each_node(graph.main, [&](const Node& node) {
      for (const ValueId input : node.inputs) users_.emplace(input, &node);
      draws_random_numbers_ = draws_random_numbers_ || node.is_any({op::random_uniform, op::random_normal});
    });
  }

  Block run() {
    const RecorderScope scope(this);
    const Block& main = ir().main;
    Block block = record_block({}, [&](const Tensors&) {
      if (draws_random_numbers_ && dist::size() > 1) engine::apply(share_random_state_op(), {});
      return run(main, {}, whole_layouts(main.results));
    });
    block.parameters = main.parameters;
    return block;
  }

 private:
  /// A value in one layout.
  struct Form {
    Layout layout;
    Tensor piece;
  };
  using Layouts = std::vector<Layout>;

  void append(Node node) override { open_.back().nodes.push_back(std::move(node)); }
  void open_block(const ValueIds& /*parameters*/) override { open_.emplace_back(); }
  Block close_block() override {
    Block block = std::move(open_.back());
    open_.pop_back();
    return block;
  }

  // ---- Values

  TensorType type_of(ValueId value) const {
    return {ir().type(value).dtype, ir().type(value).shape.substitute(sizes_)};
  }

  Layouts whole_layouts(const ValueIds& values) const {
    Layouts all;
    for (const ValueId value : values) all.push_back(Layout::whole(ir().type(value).shape));
    return all;
  }

  Layouts planned_layouts(const ValueIds& values) const {
    Layouts all;
    for (const ValueId value : values) all.push_back(layouts_.layout(value));
    return all;
  }

  /// A `layout` node moves nothing by itself, so that two in a row cost one conversion.
  ValueId source_of(ValueId value) const { return sources_.contains(value) ? sources_.at(value) : value; }

  std::string name_of(ValueId value) const {
    const std::string& name = ir().values[value].name;
    return name.empty() ? name : fmt::format("'{}'", name);
  }

  /// The first is the one in which it was computed.
  std::vector<Form>& forms_of(ValueId value) {
    std::vector<Form>& forms = forms_[source_of(value)];
    if (forms.empty()) forms.push_back({Layout::whole(ir().type(value).shape), tensor(source_of(value))});
    return forms;
  }

  void define(ValueId value, const Layout& layout, const Tensor& piece) {
    forms_[value] = {{layout, piece}};
    if (!piece.is_traced()) return;
    std::string name = ir().values[value].name;
    if (!layout.is_whole()) name += (name.empty() ? "" : ": ") + to_string(layout);
    if (std::string& shown = ir().values[id_of(piece)].name; shown.empty()) shown = name;
  }

  void define(const ValueIds& values, const Layouts& layouts, const Tensors& pieces) {
    for (std::size_t i = 0; i < values.size(); ++i) define(values[i], layouts[i], pieces[i]);
  }

  Tensor piece(ValueId value, const Layout& wanted) {
    const TensorType type = type_of(value);
    if (placeholders_.contains(value))
      return apply_one(builtin(op::uninitialized), {}, placeholder_attributes(wanted.piece_of(type)));
    std::vector<Form>& forms = forms_of(value);
    const Form nearest = *std::ranges::min_element(forms, {}, [&](const Form& form) {
      return form.layout == wanted ? -1 : redistribution_cost(type, form.layout, wanted);
    });
    if (nearest.layout == wanted) return nearest.piece;
    forms.push_back(
        {wanted, redistribute(nearest.piece, type, nearest.layout, wanted, name_of(source_of(value)))});
    converted_.push_back(source_of(value));
    return forms.back().piece;
  }

  Tensors pieces(const ValueIds& values, const Layouts& layouts) {
    Tensors all;
    for (std::size_t i = 0; i < values.size(); ++i) all.push_back(piece(values[i], layouts[i]));
    return all;
  }

  Tensor whole(ValueId value) { return piece(value, Layout::whole(ir().type(value).shape)); }

  // ---- Nodes

  Tensors run(const Block& block, const Tensors& arguments, const Layouts& results) {
    const std::size_t outer_conversions = converted_.size();
    if (!arguments.empty()) define(block.parameters, planned_layouts(block.parameters), arguments);
    for (const Node& node : block.nodes) run(node);
    Tensors all = pieces(block.results, results);
    for (; converted_.size() > outer_conversions; converted_.pop_back()) forms_[converted_.back()].pop_back();
    return all;
  }

  void run(const Node& node) {
    if (node.is(op::layout)) {
      sources_[node.outputs[0]] = source_of(node.inputs[0]);
    } else if (node.is(op::uninitialized)) {
      placeholders_.insert(node.outputs[0]);
    } else if (node.is(op::from_ranks)) {
      Layout layout = whole_layouts(node.outputs)[0];
      layout.cuts[0] = all_dimensions();
      define(node.outputs[0], layout, whole(node.inputs[0]));
    } else if (node.is(op::read) || node.is(op::assign)) {
      run_access(node);
    } else if (node.is(op::tensordump)) {
      run_dump(node);
    } else if (!node.blocks.empty() || node.is(op::measure)) {
      run_control(node);
    } else {
      run_operator(node);
    }
  }

  void run_access(const Node& node) {
    const Layout layout = layouts_.layout(node.inputs[0]);
    Tensor target = tensor(node.inputs[0]);
    if (is_variable(target)) agree_on(target);
    if (!layout.is_whole()) target = piece_of(target, layout);
    if (node.is(op::assign)) {
      const Tensor value = piece(node.inputs[1], layout);
      if (layout.is_here()) record(*node.op, Tensors{target, value}, {});
      return;
    }
    ir().values[node.outputs[0]].name = ir().values[node.inputs[0]].name;
    define(node.outputs[0], layout, tensor(value_of(target)));
  }

  /// As the first operator that uses the value takes it.
  Layout layout_at_next_use(ValueId value) const {
    for (auto [use, end] = users_.equal_range(value); use != end; ++use) {
      const Node& user = *use->second;
      if (user.is(op::layout)) return layout_at_next_use(user.outputs[0]);
      if (user.op->has_effect || !user.blocks.empty()) continue;
      return layouts_.division(user).layout(std::ranges::find(user.inputs, value) - user.inputs.begin());
    }
    return layouts_.layout(value);
  }

  void run_dump(const Node& node) {
    const ValueId value = node.inputs[0];
    std::string name = node.attributes.get(attr::file_name);
    const bool is_input = node.attributes.get(attr::mode) == "in";
    if (is_input) name.insert(name.size() - (name.ends_with(".npy") ? 4 : 0), "_in");
    const Layout layout = is_input ? layout_at_next_use(value) : forms_of(value)[0].layout;
    const Tensor dumped = piece(value, layout);
    Attributes attributes = node.attributes;
    attributes.set(attr::file_name, name);
    attributes.set(attr::mode, std::string("out"));
    if (layout.is_here()) engine::apply(*node.op, {&dumped, 1}, attributes);
  }

  /// Conditions and indices are whole, so all ranks go the same way.
  void run_control(const Node& node) {
    const Layouts layouts = planned_layouts(node.outputs);
    const auto learn_sizes = [&](const Tensors& results) {
      for (const LateSize& late : late_sizes(ir(), node))
        sizes_[late.symbol] = results[late.output].shape()[late.axis];
    };
    const auto run_step = [&](const Block& block, const Tensors& state, const Layouts& results) {
      learn_sizes(state);
      return run(block, state, results);
    };
    Tensors results;
    if (node.is(op::measure)) {
      results = detail::measure(whole(node.inputs[0]));
    } else if (node.is(op::branch)) {
      results = branch(whole(node.inputs[0]), node.blocks.size(),
                       [&](std::size_t arm) { return run(node.blocks[arm], {}, layouts); });
    } else {
      results = loop(
          [&](const Tensors& state) {
            return run_step(node.blocks[0], state, whole_layouts(node.blocks[0].results))[0];
          },
          [&](const Tensors& state) { return run_step(node.blocks[1], state, layouts); },
          pieces(node.inputs, layouts));
    }
    learn_sizes(results);
    define(node.outputs, node.blocks.empty() ? whole_layouts(node.outputs) : layouts, results);
  }

  void run_operator(const Node& node) {
    const Division division = layouts_.division(node);
    const std::size_t first_output = node.inputs.size();
    Tensors inputs;
    for (std::size_t i = 0; i < first_output; ++i)
      inputs.push_back(piece(node.inputs[i], division.layout(i)));

    Tensors results;
    if (division.owner < 0 || division.owner == dist::rank()) {
      results = compute(node, division, std::move(inputs));
    } else {
      for (const ValueId output : node.outputs)
        results.push_back(Tensor::empty({0}, ir().type(output).dtype));
    }
    if (division.splitting.combine == Splitting::Combine::moments && division.unfinished(first_output) != 0) {
      const Moments all =
          joint_moments({results[0], results[1]}, Tensor::scalar(1.0F),
                        ranks_along(division.unfinished(first_output)).labelled("batch statistics"));
      return define(node.outputs, {2, division.layout(first_output)}, {all.mean, all.variance});
    }
    for (std::size_t i = 0; i < results.size(); ++i) finish(node, division, i, results[i]);
  }

  Tensors compute(const Node& node, const Division& division, Tensors inputs) {
    Attributes attributes = node.attributes.substitute(sizes_);
    if (std::ranges::count(division.cuts, 0) == std::ssize(division.cuts))
      return engine::apply(*node.op, inputs, attributes);
    if (attributes.has(attr::shape))
      attributes.set(attr::shape,
                     division.layout(node.inputs.size()).piece_of(type_of(node.outputs[0])).shape);
    if (!division.splitting.compute) return engine::apply(*node.op, inputs, attributes);
    PieceCall call{*node.op, std::move(inputs), attributes, {}, {}};
    for (const Cut cut : division.cuts) {
      call.count.push_back(piece_count(cut));
      call.index.push_back(piece_index(cut));
    }
    return division.splitting.compute(call);
  }

  /// Combines the ranks' parts of a result. Of a sum that is wanted in pieces, each gets only its own.
  void finish(const Node& node, const Division& division, std::size_t output, const Tensor& part) {
    const ValueId value = node.outputs[output];
    const Cut unfinished = division.unfinished(node.inputs.size() + output);
    Layout layout = division.layout(node.inputs.size() + output);
    if (unfinished == 0) return define(value, layout, part);

    const dist::Group group = ranks_along(unfinished).labelled("the parts of " + node.op->name);
    const Ints wanted = layouts_.layout(value).cuts;
    const std::size_t axis = std::ranges::find(wanted, unfinished) - wanted.begin();
    const bool scatters = division.splitting.combine == Splitting::Combine::sum && axis < wanted.size() &&
                          layout.cuts[axis] == 0;
    if (scatters) layout.cuts[axis] = unfinished;
    define(value, layout,
           cast(scatters ? dist::reduce_scatter(part, static_cast<std::int64_t>(axis), group)
                         : dist::all_reduce(part, as_reduce(division.splitting.combine), group),
                part.dtype()));
  }

  Propagation layouts_;
  std::multimap<ValueId, const Node*> users_;
  bool draws_random_numbers_ = false;

  std::deque<Block> open_;
  std::unordered_map<ValueId, std::vector<Form>> forms_;
  ValueIds converted_;  // each has a form that ends with the block that made it
  std::unordered_map<ValueId, ValueId> sources_;
  std::set<ValueId> placeholders_;
  Bindings sizes_;
};

}  // namespace

void partition(Ir& ir) {
  Strings calls;
  for_each_node(ir.main, [&](const Node& node) {
    if (node.is(op::begin_sum))
      fail(
          "the network has strategies or placed cells, which need the mode semi_auto_parallel or "
          "auto_parallel, not data_parallel");
    // A dump or a message may name its rank.
    calls.push_back(fmt::format("{} {}", describe_call(*node.op, ir.types(node.inputs)),
                                node.outputs.empty() ? "" : to_string(node.attributes)));
  });
  require_agreement("the sharded graph", calls);
  Block main = Partitioner(ir).run();
  ir.main = std::move(main);
  eliminate_dead_code(ir);
}

}  // namespace engine::detail
