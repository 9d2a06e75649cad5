/// @file
/// The data and the loss with which `train::Model` fine-tunes a language model's adapters.
#pragma once

#include "engine/text/language_model.hpp"
#include "engine/train/dataset.hpp"

namespace engine::text {

/// The label of a position that is not trained on.
inline constexpr std::int64_t no_label = -100;

/// Reads a JSONL file, each line of which has a "text", or "messages" with a "role" and a "content" each. A
/// row is the ids and, for each, the next id as its label. Of messages, only the assistant's replies have
/// labels. Batches are padded. A line with more tokens than the model was made for is a FileError, and is
/// never cut.
train::Dataset load_examples(const LanguageModel& model, const std::filesystem::path& path);

/// The mean cross-entropy of the labelled positions. It makes the logits of only those, a few at a time.
class NextTokenLoss : public nn::CellOf<NextTokenLoss> {
 public:
  /// It runs with the model's threads and backend. The model's head must have no adapter.
  explicit NextTokenLoss(const LanguageModel& model);
  /// Both are int64 [batch, length]. Without any label the loss is 0.
  Tensor construct(const Tensor& ids, const Tensor& labels);

 private:
  LanguageModel model_;
};

}  // namespace engine::text
