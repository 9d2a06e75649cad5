// Fine-tunes the pretrained all-MiniLM-L6-v2, from its ONNX file, under a new classification head.
// Each line of the examples is a class number, a tab and an English sentence; every fourth is held out.
#include <fstream>
#include <unordered_map>

#include "support.hpp"

using namespace engine;

namespace {

constexpr int tokens_per_sentence = 24;

std::vector<std::string> lines_of(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) throw FileError("cannot open " + path.string());
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

/// BERT's uncased WordPiece, for ASCII text.
class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& vocabulary) {
    for (const std::string& piece : lines_of(vocabulary)) ids_.emplace(piece, std::ssize(ids_));
  }

  /// Padded with zeros.
  Tensor operator()(const std::string& sentence) const {
    std::vector<std::int64_t> ids{ids_.at("[CLS]")};
    std::string word;
    for (const unsigned char c : sentence + ' ') {
      if (std::isalnum(c) != 0) {
        word += static_cast<char>(std::tolower(c));
        continue;
      }
      add_pieces(std::exchange(word, {}), ids);
      if (std::ispunct(c) != 0) add_pieces({static_cast<char>(c)}, ids);
    }
    ids.resize(std::min<std::size_t>(ids.size(), tokens_per_sentence - 1));
    ids.push_back(ids_.at("[SEP]"));
    ids.resize(tokens_per_sentence);
    return Tensor::from(ids, {tokens_per_sentence});
  }

 private:
  /// The longest known piece comes first. Every single character is one.
  void add_pieces(const std::string& word, std::vector<std::int64_t>& ids) const {
    for (std::size_t start = 0, length = 0; start < word.size(); start += length) {
      const auto piece = [&] { return (start > 0 ? "##" : "") + word.substr(start, length); };
      for (length = word.size() - start; length > 1 && !ids_.contains(piece());) --length;
      ids.push_back(ids_.at(piece()));
    }
  }

  std::unordered_map<std::string, std::int64_t> ids_;
};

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
  const Tokenizer tokenize(paths[1]);
  std::array<Tensors, 2> ids;
  std::array<Tensors, 2> labels;
  std::int64_t classes = 0;
  for (const std::string& line : lines_of(paths[2])) {
    if (line.empty() || line[0] == '#') continue;
    const bool is_held_out = (ids[0].size() + ids[1].size()) % 4 == 3;
    const std::int64_t label = std::stoi(line);
    ids[is_held_out].push_back(tokenize(line.substr(line.find('\t') + 1)));
    labels[is_held_out].push_back(Tensor::scalar(label));
    classes = std::max(classes, label + 1);
  }
  const train::Dataset training = train::Dataset({stack(ids[0]), stack(labels[0])}).shuffle(1).batch(8);
  const train::Dataset held_out = train::Dataset({stack(ids[1]), stack(labels[1])}).batch(8);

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
  return run_example(argc, argv, "MODEL.onnx VOCAB.txt EXAMPLES.tsv OUTPUT.safetensors", run);
}
