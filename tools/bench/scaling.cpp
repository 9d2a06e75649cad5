// Prints the costs that must stay flat or linear, as rows of a Markdown table.
// Usage: scaling MODEL.onnx TORCH_ADD_MICROSECONDS. The model takes tokens and a mask, of any length.
#include <fmt/core.h>

#include <malloc.h>
#include <chrono>
#include <cstring>
#include <engine/core/parallel.hpp>
#include <engine/engine.hpp>
#include <iostream>
#include <thread>

#include "memory.hpp"

using namespace engine;

namespace {

using Clock = std::chrono::steady_clock;
using Work = std::function<void()>;

double seconds_of(const Work& work, int repeats = 1) {
  const auto start = Clock::now();
  for (int i = 0; i < repeats; ++i) work();
  return std::chrono::duration<double>(Clock::now() - start).count() / repeats;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The median time of the first over that of the second, in alternating rounds.
double time_ratio(const Work& first, const Work& second, int repeats) {
  std::vector<double> ratios(9);
  for (double& ratio : ratios) ratio = seconds_of(first, repeats) / seconds_of(second, repeats);
  return median(ratios);
}

void row(std::string_view what, std::string_view target, const std::string& measured) {
  std::cout << fmt::format("| {} | {} | {} |", what, target, measured) << std::endl;
}

struct Routed : nn::CellOf<Routed> {
  explicit Routed(int count) {
    for (int i = 0; i < count; ++i)
      experts.append(nn::SequentialCell(nn::Dense(64, 128), nn::ReLU(), nn::Dense(128, 64)));
  }
  Tensor construct(const Tensor& x, const Tensor& which) { return call(experts[which], x); }

  nn::CellList& experts = child<nn::CellList>("experts");
};

Work running(const CompiledGraph& graph, Tensors inputs) {
  return [session = std::make_shared<Session>(graph), inputs = std::move(inputs),
          outputs = Tensors(graph.outputs().size())]() mutable { session->run(inputs, outputs); };
}

void measure_branches() {
  const Tensor x = Generator(1).normal({32, 64});
  const Tensor first = Tensor::scalar(0);
  const auto inference = [&](int count) {
    Routed net(count);
    return running(net.compile(x, first), {x, first});
  };
  const auto training = [&](int count) {
    const Held<nn::Cell> net = Routed(count);
    train::TrainOneStepCell step(train::WithLossCell(net, nn::MSELoss()),
                                 optim::Adam(net->trainable_params(), 1e-3, {.skip_unused = true}));
    return running(step.compile(x, first, x), {x, first, x});
  };
  row("a `switch_layer` of 64 branches against one of 1", "1.1x",
      fmt::format("{:.2f}x", time_ratio(inference(64), inference(1), 2000)));
  row("the same for a training step with `skip_unused`", "1.3x",
      fmt::format("{:.2f}x", time_ratio(training(64), training(1), 500)));
}

void measure_compilation() {
  const auto cost = [](int nodes) {
    const Tensor input = ones({4, 8});
    const auto heap = [] { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); };
    const double before = heap();
    std::optional<CompiledGraph> model;
    const double seconds = seconds_of([&] {
      Generator random(1);
      const auto layers = [&](Tensor x) {
        for (int node = 0; node < nodes; node += 4)
          x = tanh(matmul(x, random.normal({8, 8})) + random.normal({8})) + x;
        return x;
      };
      model.emplace(compile(trace(layers, {{"x", input.type()}}))).run({input});
    });
    return std::pair(seconds, heap() - before);
  };
  std::vector<double> small;
  std::vector<double> large;
  for (int round = 0; round < 5; ++round) {
    small.push_back(cost(1000).first);
    large.push_back(cost(10000).first);
  }
  row("compiling 10,000 nodes against 1,000: time; memory", "12x; 12x",
      fmt::format("{:.1f}x ({:.2f} s); {:.1f}x", median(large) / median(small), median(large),
                  cost(10000).second / cost(1000).second));
}

void measure_lengths(const std::string& path) {
  const CompiledGraph model = compile(load(path));
  std::vector<double> planning;
  std::vector<double> memory;
  for (int i = 0; i < 500; ++i) {
    const Tensor tokens = ones({1, 1 + i * 211 % 500}, DType::int64);
    planning.push_back(seconds_of([&] { model.plan({tokens, tokens}); }));
    model.run({tokens, tokens});
    memory.push_back(megabytes("VmRSS:"));
  }
  row("500 lengths through MiniLM: a new one's cost; growth from the 100th on", "2 ms; level",
      fmt::format("{:.2f} ms; {:.1f} MB", 1000 * median(planning), memory.back() - memory[99]));
}

/// Appends one row to a cache of 2,047 rows, or of one.
void measure_cache() {
  GraphBuilder builder;
  const Tensor key = builder.input("key", DType::float32, {1, 8, 1, 64});
  builder.output("y", tanh(key));
  builder.output("next", concat({builder.input("keys", DType::float32, {1, 8, "past", 64}), key}, 2));
  const Graph graph = builder.finish();
  const auto appending = [&](std::int64_t rows) -> Work {
    const auto session = std::make_shared<Session>(compile(graph, {.state = {{"keys", "next", rows + 200}}}));
    session->set_state("keys", ones({1, 8, rows, 64}));
    return [session, rows, inputs = Tensors{ones({1, 8, 1, 64})}, outputs = Tensors(1)]() mutable {
      session->set_state("keys", slice(session->state("keys"), 2, 0, rows));
      for (int token = 0; token < 200; ++token) session->run(inputs, outputs);
    };
  };
  const Work long_cache = appending(1848);
  const double ratio = time_ratio(long_cache, appending(1), 20);
  row("a row into a `Session`'s cache of 2,048 rows against one of 200", "1.2x",
      fmt::format("{:.2f}x ({:.2f} us)", ratio, 1e6 * seconds_of(long_cache, 20) / 200));
}

/// A detector whose threshold, and so the number of its results, changes from run to run.
void measure_selection() {
  const auto detector = [](bool selects) {
    const auto network = [&](Tensor x, const Tensor& threshold) {
      Generator random(1);
      for (const std::int64_t filters : {16, 32, 64, 64})
        x = relu(conv(x, random.normal({filters, x.dim(1), 3, 3}, 0, 0.1),
                      {.strides = {filters == 16 ? 2 : 1}, .pads = {1}}));
      const Tensor scores = flatten(sigmoid(conv(x, random.normal({1, 64, 1, 1}, 0, 0.1))), 0);
      const Tensor kept = selects ? flat_nonzero(scores > threshold) : scores > threshold;
      const Tensor boxes = reshape(conv(x, random.normal({4, 64, 1, 1})), {4, -1});
      return std::pair(kept, selects ? gather(boxes, kept, 1) : boxes);
    };
    const Tensor image = Generator(2).normal({1, 3, 128, 128});
    const CompiledGraph graph =
        compile(trace(network, {{"image", image.type()}, {"threshold", {DType::float32, {}}}}));
    // The seconds until the last convolution has ended, and those from then on.
    return [session = std::make_shared<Session>(graph), image, run = 0]() mutable {
      const Tensors inputs{image, Tensor::scalar(0.4F + 0.001F * static_cast<float>(++run % 200))};
      Tensors outputs(2);
      std::vector<TimedStep> steps;
      const double whole = seconds_of([&] { steps = session->profile(inputs, outputs); });
      std::erase_if(steps, [](const TimedStep& timed) { return timed.step.op != "conv"; });
      const double network = steps.back().start_seconds + steps.back().seconds;
      return std::pair(network, whole - network);
    };
  };
  auto selecting = detector(true);
  auto plain = detector(false);
  std::vector<double> ratios(400);
  std::vector<double> ends;
  for (double& ratio : ratios) {
    const auto [network, end] = selecting();
    ratio = network / plain().first;
    ends.push_back(end);
  }
  row("a network before NonZero against the same alone; that end, with a new count in each run", "1.05x",
      fmt::format("{:.2f}x; {:.2f} ms", median(ratios), 1000 * median(ends)));
}

void measure_bandwidth() {
  constexpr std::int64_t count = 25'000'000;
  Tensor x = Generator(1).normal({count});
  const Tensor y = zeros({count}).clone();
  const auto copy = [&] {
    parallel_ranges(available_threads(), count, [&](std::int64_t begin, std::int64_t end) {
      std::memcpy(static_cast<float*>(y.data()) + begin, static_cast<float*>(x.data()) + begin,
                  (end - begin) * sizeof(float));
    });
  };
  // A copy and a clamp make two passes over memory, and clipping by the norm three.
  const double clamping = time_ratio(
      copy, [&] { clamp_(x, -1, 1); }, 2);
  const Graph clips = trace([](const Tensor& v) { return clip_by_global_norm({v}); }, {{"x", x.type()}});
  const double clipping = 1.5 * time_ratio(copy, running(compile(clips), {x}), 2);
  row("`clamp_`; compiled `clip_by_global_norm`, of 25M floats, against `memcpy`'s bandwidth", "80%; 80%",
      fmt::format("{:.0f}%; {:.0f}%", 100 * clamping, 100 * clipping));
}

void measure_eager_call(double peer_microseconds) {
  const Tensor a = Generator(1).normal({16});
  std::vector<double> times(9);
  for (double& time : times) time = 1e6 * seconds_of([&] { static_cast<void>(a + a); }, 50000);
  row("an eager add of 16 elements, against PyTorch's", "0.25x",
      fmt::format("{:.2f}x ({:.2f} us)", median(times) / peer_microseconds, median(times)));
}

void measure_idling() {
  using namespace std::chrono_literals;
  matmul(ones({512, 512}), ones({512, 512}));
  std::this_thread::sleep_for(50ms);
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(500ms);
  row("CPU use from 50 ms after a run", "none",
      fmt::format("{:.1f}%", 100.0 * static_cast<double>(std::clock() - start) / (0.5 * CLOCKS_PER_SEC)));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw ValueError("usage: scaling MODEL.onnx TORCH_ADD_MICROSECONDS");
    measure_eager_call(std::stod(argv[2]));
    measure_branches();
    measure_compilation();
    measure_cache();
    measure_selection();
    measure_bandwidth();
    measure_idling();
    measure_lengths(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
