// `tools/dev reference mindir` gives such files to MindSpore itself.
#include "support/testing.hpp"

TEST_CASE("branches and loops go through a MindIR file") {
  seed_random(1);
  nn::Conv2d conv(3, 4, 2);
  nn::Dense dense(4, 4);
  conv.weight.set_name("conv.weight");
  const Function network = [&](const Tensor& x, const Tensor& which) {
    const Tensor y = mean(call(switch_layer(which, {relu, relu6, silu}), conv(x) * 9).tensor(), {2, 3});
    const auto goes_on = [&](const Tensor&, const Tensor& step) { return step <= which; };
    const auto body = [&](const Tensor& state, const Tensor& step) {
      return std::tuple(tanh(dense(state)) + y, step + 1);
    };
    return std::get<0>(while_loop(goes_on, body, y, index_of(0)));
  };
  const TemporaryFolder folder;
  save(trace(network, {{"x", {DType::float32, {Dim("batch"), 3, 4, 4}}}, {"which", {DType::int32, {}}}}),
       folder / "net.mindir");
  const Graph loaded = load(folder / "net.mindir");
  CHECK(loaded.weights().contains("conv.weight"));
  for (const int which : {0, 1, 2, -1}) {
    const Tensors inputs{Generator(1).normal({which + 2, 3, 4, 4}), index_of(which)};
    CHECK_CLOSE(compile(loaded).run(inputs), call_eagerly(network, inputs), 1e-5);
  }
}

TEST_CASE("an operator that MindIR lacks is named, and no file is left") {
  const TemporaryFolder folder;
  const Graph graph = trace([](const Tensor& x) { return linalg::cholesky(x); }, ports_for({eye(2)}));
  CHECK_FAILS(UnsupportedError, "cholesky", save(graph, folder / "net.mindir"));
  CHECK(folder.files().empty());
}
