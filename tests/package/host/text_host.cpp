#include <engine/core/file_access.hpp>
#include <engine/text/tokenizer.hpp>
#include <iostream>

int main() try {
  engine::save_text(R"({"normalizer": {"type": "Lowercase"}, "pre_tokenizer": {"type": "Whitespace"},
                        "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})",
                    "tokenizer.json");
  for (const auto id : engine::text::Tokenizer("tokenizer.json").encode("AB b")) std::cout << id;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
