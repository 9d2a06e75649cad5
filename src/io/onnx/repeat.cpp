// Rows go on stacks, which leaves the loop's shapes fixed: it is planned once, and has a compiled gradient.
// Only rows whose shape may change from step to step go into a growing sequence.
#include "io/onnx/repeat.hpp"

#include "engine/ops/debug.hpp"
#include "io/onnx/converter.hpp"
#include "ir/control_ops.hpp"
#include "ir/stacks.hpp"
#include "trace/recorder.hpp"

namespace engine::detail::onnx {
namespace {

Tensor as_condition(const Tensor& given) {
  return given.defined() ? reshape(given, {}) : Tensor::scalar(true);
}
bool is_always_true(const Tensor& given) {
  return !given.defined() || (!given.is_traced() && given.item<bool>());
}

class Repetition {
 public:
  /// Ends a trace that has found rows of changing shape.
  struct Retry {};

  Repetition(const LoopLimit& limit, const LoopBody& body, std::size_t rows)
      : limit_(limit), body_(body), types_(rows) {}

  LoopResult run(const Tensors& state) {
    Tensors initial{Tensor::scalar(std::int64_t{0}), as_condition(limit_.starts)};
    initial.insert(initial.end(), state.begin(), state.end());
    first_row_ = std::ssize(initial);
    Items empty;
    for (const TensorType& type : types_)
      rows_vary_ ? empty.emplace_back(Sequence::Listed{type.dtype, {}}) : empty.emplace_back(empty_stack());
    std::ranges::copy((rows_ = {}).flatten(empty), std::back_inserter(initial));

    const Tensor steps = limit_.steps.defined() ? reshape(limit_.steps, {}) : Tensor();
    const auto goes_on = [&](const Tensors& now) {
      return steps.defined() ? logical_and(now[1], now[0] < steps) : now[1];
    };
    const Tensors last = loop(
        goes_on, [this](const Tensors& now) { return step(now); }, initial);
    return {{last.begin() + 2, last.begin() + first_row_}, collected(last)};
  }

 private:
  Tensors step(const Tensors& now) {
    const LoopStep taken = body_(now[0], {now.begin() + 2, now.begin() + first_row_});
    if (std::ssize(taken.state) + 2 != first_row_ || taken.rows.size() != types_.size())
      fail<FileError>("its body has the wrong number of outputs");
    may_stop_early_ = !is_always_true(limit_.starts) || !is_always_true(taken.goes_on);
    for (std::size_t i = 0; i < types_.size(); ++i) types_[i] = taken.rows[i].type();
    if (!rows_vary_ &&
        std::ranges::any_of(types_, [this](const TensorType& type) { return is_found_inside(type.shape); })) {
      rows_vary_ = true;
      throw Retry();
    }
    Items rows = rows_.restore(std::span(now).subspan(first_row_));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::optional<Sequence>& so_far = rows[i].sequence;
      rows[i] = so_far ? Item(so_far->inserted(taken.rows[i]))
                       : Item(apply_one(builtin(op::push), {rows[i].tensor, taken.rows[i]}));
    }
    Tensors next{now[0] + 1, as_condition(taken.goes_on)};
    for (const Tensors& part : {taken.state, rows_.flatten(rows)})
      next.insert(next.end(), part.begin(), part.end());
    return next;
  }

  bool is_found_inside(const Shape& shape) const {
    std::set<std::string> symbols;
    for (const Dim& size : shape) size.collect_symbols(symbols);
    const auto is_new = [&](const std::string& symbol) {
      return symbol[0] == '_' && std::stoi(symbol.substr(1)) > outer_symbols_;
    };
    return !shape.has_rank() || std::ranges::any_of(symbols, is_new);
  }

  std::vector<Sequence> collected(const Tensors& last) const {
    std::optional<Dim> count;
    std::vector<Sequence> all;
    for (const auto& [stack, sequence, is_present, format, labels] :
         rows_.restore(std::span(last).subspan(first_row_))) {
      if (sequence) {
        all.push_back(*sequence);
        continue;
      }
      if (!count)
        count = limit_.known_steps && !may_stop_early_ ? max(*limit_.known_steps, 0)
                                                       : tensor_as_sizes(last[0])[0];
      const TensorType& type = types_[all.size()];
      const Tensor latest_first =
          apply_one(builtin(op::pop_rows), {stack},
                    {attr::dtype(type.dtype), attr::shape(with_front(*count, type.shape))});
      all.emplace_back(Sequence::Stacked{flip(latest_first, 0)});
    }
    return all;
  }

  const LoopLimit& limit_;
  const LoopBody& body_;
  std::vector<TensorType> types_;  // of the rows
  Crossing rows_;
  std::ptrdiff_t first_row_ = 0;  // the state is the counter, the condition, the body's state and the rows
  int outer_symbols_ = Recorder::current()->ir().fresh_symbols;
  bool rows_vary_ = false;
  bool may_stop_early_ = false;
};

}  // namespace

LoopResult repeat(const LoopLimit& limit, const Tensors& state, std::size_t rows, const LoopBody& body) {
  Repetition repetition(limit, body, rows);
  try {
    return repetition.run(state);
  } catch (const Repetition::Retry&) {
    return repetition.run(state);
  }
}

LoopResult scan(const Tensors& state, const Tensors& sequences, std::size_t rows, const ScanBody& body) {
  const Dim steps = sequences.at(0).dim(0);
  Tensors initial = state;
  for (const Tensor& sequence : sequences) {
    if (sequence.dim(0) != steps)
      ensure(as_scalar(sequence.dim(0)) == as_scalar(steps), "the inputs of a scan differ in length");
    initial.push_back(apply_one(builtin(op::push_rows), {sequence}));
  }
  const auto step = [&](const Tensor& /*counter*/, const Tensors& now) {
    Tensors stacks;
    Tensors slices;
    for (const Tensor& sequence : sequences) {
      const Tensors popped =
          engine::apply(builtin(op::pop), {&now[state.size() + stacks.size()], 1},
                        {attr::dtype(sequence.dtype()), attr::shape(with_axis(sequence.shape(), 0, {}))});
      stacks.push_back(popped[0]);
      slices.push_back(popped[1]);
    }
    LoopStep taken = body({now.begin(), now.begin() + std::ssize(state)}, slices);
    taken.state.insert(taken.state.end(), stacks.begin(), stacks.end());
    return taken;
  };
  LoopResult result = repeat({as_scalar(steps), steps}, initial, rows, step);
  result.state.resize(state.size());
  return result;
}

}  // namespace engine::detail::onnx
