#include "language.hpp"
#include "overwrites.hpp"
#include "supervisor.hpp"

namespace enginectl {

using namespace engine;

namespace {

/// Each rank reads the whole batch and keeps its own rows. A third column weighs its loss by its share of the
/// labels, so that the ranks' mean is what one process would get.
Tensors own_part(const Tensors& batch) {
  const auto labels_in = [](const Tensor& labels) { return sum(labels != text::no_label).item<float>(); };
  const std::int64_t rows = batch[0].dim(0).value();
  const std::int64_t first = rows * dist::rank() / dist::size();
  const std::int64_t end = rows * (dist::rank() + 1) / dist::size();
  const auto own = [&](const Tensor& column) {
    return slice(column, 0, first, std::max(end, first + 1)).contiguous();
  };
  const float share = first < end ? labels_in(own(batch[1])) / labels_in(batch[1]) : 0;
  return {own(batch[0]), own(batch[1]), Tensor::scalar(share * static_cast<float>(dist::size()))};
}

struct SharedLoss : nn::CellOf<SharedLoss> {
  explicit SharedLoss(const text::LanguageModel& model)
      : CellOf({.auto_prefix = false}), loss(child("loss", text::NextTokenLoss(model))) {
    std::vector<nn::InputSpec> inputs = loss.get_inputs();
    inputs.emplace_back(DType::float32, Shape());
    set_inputs(inputs);
    set_jit_config(execution_options(model.options(), nn::JitConfig()));
    if (dist::size() > 1) set_parallel({.mode = dist::Mode::data_parallel, .gradients_mean = true});
  }
  Tensor construct(const Tensor& ids, const Tensor& labels, const Tensor& weight) {
    return loss(ids, labels) * weight;
  }

  text::NextTokenLoss& loss;
};

int finetune_on_this_rank(const LanguageArguments& source, const FinetuneArguments& arguments) {
  const TrainArguments& run = arguments.train;
  claim_finetuning_outputs(run, source.adapter);
  prepare_run(run);
  const EagerScope eager(execution_options(source.compile));
  const text::LanguageModel language_model = open_language_model(source);
  const engine::train::Dataset examples = text::load_examples(language_model, run.data);
  engine::train::TrainOptions options;
  if (!run.validation.empty())
    options.validation =
        text::load_examples(language_model, run.validation).batch(run.batch_size).map(own_part);
  check_target("--save", run.save / "adapter_config.json");

  seed_random(run.seed);
  const Parameters adapters = source.adapter.empty() ? language_model.add_lora(arguments.lora)
                                                     : language_model.decoder().trainable_params();
  if (arguments.recomputes) language_model.decoder().recompute_layers();
  engine::train::Model model(SharedLoss(language_model), {}, make_optimizer(adapters, run),
                             model_options(run));
  seed_random(run.seed ^ (static_cast<std::uint64_t>(dist::rank() + 1) << 32U));
  if (!run.resume.empty()) resume(model, run);
  note("training the adapters of {} layers on {} examples{}\n", adapters.size() / 2, examples.rows(),
       dist::size() > 1 ? fmt::format(", with {} ranks", dist::size()) : "");

  const engine::train::Dataset data =
      (run.keeps_order ? examples : examples.shuffle(run.seed)).batch(run.batch_size).map(own_part);
  if (!run_supervised(model, data, options, run,
                      [&](const std::filesystem::path& path) { model.save_checkpoint(path); }))
    return 1;
  if (dist::rank() > 0) return 0;
  language_model.save_adapter(run.save);
  fmt::print("saved {}\n", utf8_of(run.save));
  return 0;
}

}  // namespace

int finetune(const LanguageArguments& source, FinetuneArguments arguments) {
  arguments.train.optimizer = "adamw";
  if (std::filesystem::path& folder = arguments.train.save; !folder.has_filename())
    folder = folder.parent_path();
  return naming_rank([&] { return finetune_on_this_rank(source, arguments); });
}

}  // namespace enginectl
