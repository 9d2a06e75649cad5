// The commands for language models.
#pragma once

#include <engine/text/text.hpp>

#include "train.hpp"

namespace enginectl {

struct LanguageArguments {
  std::filesystem::path model;
  std::filesystem::path adapter;
  std::filesystem::path text_file;
  std::int64_t context = 0;
  std::string cache;
  engine::CompileOptions compile;
  bool json = false;
};

/// With its adapter, if it has one.
engine::text::LanguageModel open_language_model(const LanguageArguments& arguments);

int tokenize(const LanguageArguments& arguments);
int perplexity(const LanguageArguments& arguments);

struct GenerateArguments {
  std::string prompt;
  bool chat = false;
  std::optional<std::string> system;
  engine::text::GenerationOptions options;
};
int generate(const LanguageArguments& source, GenerateArguments arguments);

struct FinetuneArguments {
  TrainArguments train;
  engine::nn::LoraOptions lora;
  bool recomputes = false;
};
int finetune(const LanguageArguments& source, FinetuneArguments arguments);

}  // namespace enginectl
