// Fine-tunes the pretrained all-MiniLM-L6-v2, from its ONNX file, under a new classification head.
// Each line of the examples is a class number, a tab and an English sentence; every fourth is held out.
#include <engine/core/file_access.hpp>
#include <engine/text/tokenizer.hpp>
#include <sstream>

#include "support.hpp"

using namespace engine;

namespace {

/// Rows of token ids and a class, padded with zeros in each batch.
train::Dataset dataset_of(const std::vector<Tensors>& rows) {
  return train::Dataset(std::ssize(rows), [rows](std::int64_t row) { return rows[row]; })
      .pad_rows({0, {}}, 24)
      .batch(8);
}

struct Classifier : nn::CellOf<Classifier> {
  Classifier(const Graph& pretrained, std::int64_t classes)
      : encoder(child<nn::GraphCell>("encoder", pretrained)), head(child<nn::Dense>("head", 384, classes)) {}

  Tensor construct(const Tensor& ids) {
    const Tensor mask = cast(ids != 0, DType::int64);
    const Tensor states = encoder(ids, mask, zeros(ids.shape(), DType::int64));
    const Tensor weights = unsqueeze(mask, {2});
    return head(sum(states * weights, {1}) / sum(weights, {1}));
  }

  nn::GraphCell& encoder;
  nn::Dense& head;
};

void run(const std::vector<std::filesystem::path>& paths) {
  const text::Tokenizer tokenizer(paths[1]);
  std::array<std::vector<Tensors>, 2> rows;
  std::int64_t classes = 0;
  std::istringstream lines(load_text(paths[2]));
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line[0] == '#') continue;
    const bool is_held_out = (rows[0].size() + rows[1].size()) % 4 == 3;
    const std::int64_t label = std::stoi(line);
    const text::TokenIds ids = tokenizer.encode(line.substr(line.find('\t') + 1));
    rows[is_held_out].push_back({Tensor::from(ids, {ids.size()}), Tensor::scalar(label)});
    classes = std::max(classes, label + 1);
  }
  const train::Dataset training = dataset_of(rows[0]).shuffle(1);
  const train::Dataset held_out = dataset_of(rows[1]);

  seed_random(1);
  Classifier net(load(paths[0]), classes);
  const optim::ParameterGroups groups{{net.encoder.trainable_params(), 5e-5},
                                      {net.head.trainable_params(), 3e-3}};
  train::Model model(
      net, nn::SoftmaxCrossEntropyWithLogits({.sparse = true, .reduction = nn::Reduction::mean}),
      optim::AdamW(groups), {.metrics = {{"accuracy", train::Accuracy()}}, .step = {.clip_norm = 1}});
  std::cout << "held-out accuracy before: " << model.eval(held_out).at("accuracy") << '\n';
  model.train(4, training,
              {.callbacks = {train::LossMonitor(std::cout, training.size())}, .validation = held_out});
  require_accuracy(model.eval(held_out).at("accuracy"), 0.8);
  save(trace(net, {{"ids", {DType::int64, {"batch", "tokens"}}}}), paths[3]);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "MODEL.onnx TOKENIZER.json EXAMPLES.tsv OUTPUT.safetensors", run);
}
