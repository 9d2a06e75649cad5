// Continues a text with a GPT-2 model from an ONNX file, choosing the likeliest token at each step.
// The model takes `input_ids` [batch, new] and `past` [layer, 2, batch, head, old, width], the keys and
// values of the earlier tokens. It gives the logits, and `past` with the new tokens added.
#include <engine/text/tokenizer.hpp>

#include "support.hpp"

using namespace engine;

namespace {

constexpr int new_tokens = 32;

void run(const std::vector<std::filesystem::path>& arguments) {
  const CompiledGraph model = compile(load(arguments[0]));
  const text::Tokenizer tokenizer(arguments[1]);
  const std::string prompt = arguments[2];
  const text::TokenId end_of_text = tokenizer.find("<|endoftext|>").value();
  text::TokenIds tokens = prompt.empty() ? text::TokenIds{end_of_text} : tokenizer.encode(prompt);
  text::Detokenizer detokenizer(tokenizer);

  const Shape& cache = model.inputs().at(1).type.shape;
  Tensor past = zeros({cache[0], 2, 1, cache[3], 0, cache[5]});
  std::cout << prompt;
  for (int step = 0; step < new_tokens; ++step) {
    const Tensors results = model.run({Tensor::from(tokens, {1, tokens.size()}), past});
    tokens = {argmax(select(results[0], 1, -1)).item<std::int64_t>()};
    past = results[1];
    if (tokens[0] == end_of_text) break;
    std::string piece;
    detokenizer.push(tokens[0], piece);
    std::cout << piece << std::flush;
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "MODEL.onnx TOKENIZER.json PROMPT", run); }
