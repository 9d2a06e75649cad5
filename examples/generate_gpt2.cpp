// Continues a text with a GPT-2 model, choosing the likeliest token at each step.
// The model takes `input_ids` [batch, new] and `past` [layer, 2, batch, head, old, width], the keys and
// values of the earlier tokens. It gives the logits, and `past` with the new tokens added.
#include <fstream>
#include <regex>

#include "support.hpp"

using namespace engine;

namespace {

constexpr int new_tokens = 32;

/// GPT-2's byte-pair encoding. Tokens 0 to 255 are bytes, and each line of the merges file adds one.
class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& merges) {
    // The file spells a visible byte as that code point, and the others as those from 256 on.
    std::map<std::string, std::int64_t> spellings;
    for (const bool visible : {true, false}) {
      for (int byte = 0, next_code = 256; byte < 256; ++byte) {
        if (visible != ((byte > 32 && byte < 127) || (byte > 160 && byte != 173))) continue;
        spellings[utf8(visible ? byte : next_code++)] = byte_tokens_[byte] = std::ssize(texts_);
        texts_.emplace_back(1, static_cast<char>(byte));
      }
    }
    std::ifstream file(merges);
    if (std::string header; !std::getline(file, header)) throw FileError("cannot read " + merges.string());
    for (std::string left, right; file >> left >> right;) {
      const std::pair parts(spellings.at(left), spellings.at(right));
      spellings[left + right] = merged_[parts] = std::ssize(texts_);
      texts_.push_back(texts_[parts.first] + texts_[parts.second]);
    }
  }

  /// Splits words as GPT-2 does where the text is ASCII.
  std::vector<std::int64_t> encode(const std::string& text) const {
    const std::regex words(R"('s|'t|'re|'ve|'m|'ll|'d| ?[a-zA-Z]+| ?\d+| ?[^\sa-zA-Z\d]+|\s+(?!\S)|\s+)");
    std::vector<std::int64_t> tokens;
    for (std::sregex_iterator word(text.begin(), text.end(), words), end; word != end; ++word)
      std::ranges::copy(encode_word(word->str()), std::back_inserter(tokens));
    return tokens;
  }

  std::int64_t end_of_text() const { return std::ssize(texts_); }
  const std::string& decode(std::int64_t token) const { return texts_.at(token); }

 private:
  static std::string utf8(int code) {
    if (code < 128) return {static_cast<char>(code)};
    return {static_cast<char>(0xc0 | code >> 6), static_cast<char>(0x80 | (code & 0x3f))};
  }

  /// The earliest merge that applies comes first.
  std::vector<std::int64_t> encode_word(const std::string& word) const {
    std::vector<std::int64_t> tokens;
    for (const unsigned char byte : word) tokens.push_back(byte_tokens_[byte]);
    while (true) {
      std::pair<std::int64_t, std::ptrdiff_t> best(end_of_text(), 0);
      for (std::ptrdiff_t at = 0; at + 1 < std::ssize(tokens); ++at) {
        if (const auto found = merged_.find({tokens[at], tokens[at + 1]}); found != merged_.end())
          best = std::min(best, {found->second, at});
      }
      if (best.first == end_of_text()) return tokens;
      *tokens.erase(tokens.begin() + best.second) = best.first;
    }
  }

  std::vector<std::string> texts_;
  std::array<std::int64_t, 256> byte_tokens_{};
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> merged_;
};

void run(const std::vector<std::filesystem::path>& arguments) {
  const CompiledGraph model = compile(load(arguments[0]));
  const Tokenizer tokenizer(arguments[1]);
  const std::string prompt = arguments[2];
  std::vector<std::int64_t> tokens = tokenizer.encode(prompt);
  if (tokens.empty()) tokens = {tokenizer.end_of_text()};

  const Shape& cache = model.inputs().at(1).type.shape;
  Tensor past = zeros({cache[0], 2, 1, cache[3], 0, cache[5]});
  std::cout << prompt;
  for (int step = 0; step < new_tokens; ++step) {
    const Tensors results = model.run({Tensor::from(tokens, {1, tokens.size()}), past});
    tokens = {argmax(select(results[0], 1, -1)).item<std::int64_t>()};
    past = results[1];
    if (tokens[0] == tokenizer.end_of_text()) break;
    std::cout << tokenizer.decode(tokens[0]) << std::flush;
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "MODEL.onnx MERGES.txt PROMPT", run); }
