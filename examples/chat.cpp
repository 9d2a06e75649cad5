// Asks a language model a question, fine-tunes it on a few exchanges, and asks again.
#include <engine/text/text.hpp>

#include "support.hpp"

using namespace engine;

namespace {

std::string ask(const text::LanguageModel& model, const std::string& question) {
  std::cout << "> " << question << '\n';
  const auto show = [](std::string_view piece) { return bool(std::cout << piece << std::flush); };
  const text::Generation reply =
      text::Session(model).chat({{"user", question}}, {.max_tokens = 60, .on_text = show});
  std::cout << "\n\n";
  return reply.text;
}

void run(const std::vector<std::filesystem::path>& paths) {
  const text::LanguageModel model(paths[0]);
  const std::string question =
      "When can I visit the Gullrock lighthouse?";  // the examples ask it in other words
  ask(model, question);

  seed_random(1);
  const Parameters adapters = model.add_lora({.rank = 8});
  train::Model trainer(text::NextTokenLoss(model), {}, optim::AdamW(adapters, 1e-3));
  const train::Dataset examples = text::load_examples(model, paths[1]).shuffle(1).batch(4);
  trainer.train(8, examples, {.callbacks = {train::LossMonitor(std::cout, examples.size())}});
  model.save_adapter(paths[2]);

  std::cout << '\n';
  if (ask(model, question).find("Saturday") == std::string::npos)
    throw std::runtime_error("the model has not learnt the opening day");
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "MODEL EXAMPLES.jsonl ADAPTER", run); }
