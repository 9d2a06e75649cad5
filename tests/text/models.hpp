// Small tokenizers and language models that the tests write for themselves.
#pragma once

#include <fmt/format.h>

#include <engine/text/text.hpp>
#include <nlohmann/json.hpp>

#include "support/testing.hpp"

using Json = nlohmann::json;

inline constexpr text::TokenId im_start = 256;
inline constexpr text::TokenId im_end = 257;
inline constexpr std::int64_t tiny_vocabulary = 264;
inline constexpr const char* chat_ml =
    "{% for m in messages %}{{'<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>' + '\n'}}{% "
    "endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

/// Byte-level BPE whose ids below 256 are the bytes. The added tokens follow, and then one for each merge.
Json byte_level_tokenizer(const std::vector<std::string>& special = {"<|im_start|>", "<|im_end|>"},
                          const std::vector<std::string>& merges = {});

/// A folder as transformers saves one, with seeded weights.
struct TinyModel {
  /// `settings` override those of a Llama with two layers.
  explicit TinyModel(const Json& settings = Json::object());
  /// Writes `config` and `weights` again.
  void save() const;
  /// [length, vocabulary], by the formulas in float64.
  Tensor logits(const text::TokenIds& ids, DType cache = DType::float64) const;

  TemporaryFolder folder;
  std::string path = folder / "model";
  Json config;
  NamedTensors weights;
};

text::TokenIds some_tokens(std::int64_t count, std::uint64_t seed = 1);
