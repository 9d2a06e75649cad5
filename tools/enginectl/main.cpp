#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "inputs.hpp"
#include "options.hpp"
#include "overwrites.hpp"
#include "platform/program.hpp"
#include "train.hpp"

namespace enginectl {
namespace {

constexpr int failure = 1;
constexpr int bad_usage = 2;

/// Everything that the command line can set.
struct Settings {
  ModelArguments model;
  std::filesystem::path output;
  std::vector<std::string> fetch;
  std::vector<std::string> wrt;
  TrainArguments train;
  QuantizeArguments quantize;
  std::vector<std::filesystem::path> folders;
  std::optional<double> obf_ratio;
  std::string against;
  double tolerance = 1e-4;
  double seconds = 2;
  bool json = false;
  bool onnx = false;
  View view = View::summary;
};

/// An option that takes a list also swallows a MODEL that follows it.
const ModelArguments& with_model_found(Settings& s) {
  for (std::vector<std::string>* list :
       {&s.model.inputs, &s.model.sizes, &s.model.shards, &s.fetch, &s.wrt, &s.train.freeze}) {
    if (!s.model.model.empty() || list->size() < 2 || !std::filesystem::exists(list->back())) continue;
    s.model.model = list->back();
    list->pop_back();
  }
  if (s.model.model.empty()) throw UsageError("MODEL is required; see --help");
  return s.model;
}

/// For the commands whose `-o` is a folder.
const ModelArguments& dumping_to_output(Settings& s) {
  if (s.model.dump_folder.empty()) s.model.dump_folder = s.output;
  return with_model_found(s);
}

CLI::Option* add_seed_option(CLI::App& command, ModelArguments& arguments) {
  // CLI11 would clamp a number that is too large, and so accept a seed that was not given.
  const auto parse = [&arguments](const std::string& text) {
    std::int64_t seed = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, seed).ptr != end || seed <= 0)
      throw CLI::ValidationError("--obf-random-seed must be an integer from 1 to 2^63 - 1");
    arguments.obf_random_seed = seed;
  };
  return command
      .add_option_function<std::string>("--obf-random-seed", parse, "The seed of an obfuscated model")
      ->type_name("N");
}

void add_dump_option(CLI::App& command, ModelArguments& arguments) {
  command
      .add_option("--dump-folder", arguments.dump_folder,
                  "Where the model's tensordump nodes may write (default: the folder of -o, or nowhere)")
      ->option_text("DIR");
}

CLI::Option* add_input_options(CLI::App& command, ModelArguments& arguments, bool makes_up_inputs) {
  CLI::Option* inputs = command
                            .add_option("-i,--input", arguments.inputs,
                                        "An input as a .npy file; or one .npz file with an array per input")
                            ->option_text("NAME=FILE ...");
  if (makes_up_inputs) {
    command
        .add_option("--size", arguments.sizes, "A symbolic size of the inputs that are made up (default: 1)")
        ->option_text("SYMBOL=N ...");
  }
  return inputs;
}

void add_model_options(CLI::App& command, ModelArguments& arguments, bool makes_up_inputs) {
  command.add_option("MODEL", arguments.model, "An .onnx, .mindir, .safetensors or .json model")
      ->option_text("REQUIRED");
  add_input_options(command, arguments, makes_up_inputs);
  add_seed_option(command, arguments);
  add_dump_option(command, arguments);
  add_execution_options(command, arguments.compile);
}

void add_train_options(CLI::App& command, TrainArguments& t) {
  const Options add{command};
  add.file("--data", t.data,
           "An .npz or .safetensors with an array per input and the label; a numeric .csv; or a folder of "
           "images with a subfolder for each class")
      ->required();
  add.choice("--loss", t.loss, "Its mean over the batch is minimised",
             {"cross_entropy", "nll", "mse", "l1", "huber", "bce"})
      ->required();
  add.choice("--optimizer", t.optimizer, "The last three are PyTorch's",
             {"sgd", "momentum", "adam", "adamw", "rmsprop", "adagrad"})
      ->required();
  add.number("--lr", t.learning_rate, "The learning rate", 0)->required();
  add.count("--batch-size", t.batch_size, "Rows per step")->required();
  add.count("--epochs", t.epochs, "The number of the last epoch, also when resuming")->required();
  add.file("--save", t.save,
           "The trained model: .safetensors, which --resume takes too; .json; .onnx; .mindir; or .ckpt")
      ->required();
  command.add_flag("--weights-only", t.weights_only, "Leave the optimizer's state out of that file");
  command
      .add_option("--label", t.label,
                  "The label's array or column (default: 'label', or a CSV file's last column)")
      ->type_name("NAME");
  command.add_flag("--drop-last", t.drops_last, "Leave out a short last batch");
  const auto numbers = [&](const char* name, auto& values, const char* description) {
    command.add_option(name, values, description)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->option_text("X,X,...");
  };
  command.add_flag("--augment", t.augments, "Crop and flip the training images at random");
  numbers("--image-mean", t.image_mean,
          "Subtracted from each channel, on a scale of 0 to 1 (default: ImageNet's)");
  numbers("--image-std", t.image_std, "Each channel is then divided by this (default: ImageNet's)");
  add.number("--label-smoothing", t.label_smoothing, "Spread this share of each label over all classes", 0);
  numbers("--class-weights", t.class_weights, "A weight for each class");
  command
      .add_option("--ignore-label", t.ignore_label, "The class number that stands for none (default: -100)")
      ->type_name("N");
  command
      .add_option("--class-axis", t.class_axis,
                  "The output's axis of classes; 1 for segmentation (default: the last)")
      ->type_name("N");
  command.add_option("--metric", t.metrics, "Also report these for the validation data")
      ->transform(CLI::IsMember({"precision", "recall", "f1", "auc"}, CLI::ignore_case))
      ->delimiter(',')
      ->type_name("");
  add.count("--early-stop", t.early_stop,
            "End after N epochs without improvement, and keep the best weights");
  add.count("--plateau", t.plateau, "Divide the learning rate by 10 after N epochs without improvement");
  add.choice("--monitor", t.monitor, "What must improve (default: loss)",
             {"loss", "accuracy", "precision", "recall", "f1", "auc"});
  add.number("--average", t.average,
             "Save a moving average of the weights with this decay; 1 for their plain mean", 0)
      ->check(CLI::Range(0.0, 1.0).description(""));
  add.number("--momentum", t.momentum, "For momentum (default: 0.9), and sgd and rmsprop (default: 0)", 0);
  command.add_flag("--skip-unused", t.skips_unused, "Leave the weights of branches that did not run alone");
  command
      .add_option("--freeze", t.freeze,
                  "Do not change the weights and statistics whose names match; * and ? are wildcards")
      ->option_text("PATTERN ...");
  add.choice("--amp", t.amp, "Mixed precision (default: O0)", {"O0", "O1", "O2", "O3"});
  add.choice("--amp-dtype", t.amp_dtype, "Its half type (default: float16)", {"float16", "bfloat16"});
  add.number("--loss-scale", t.loss_scale,
             "Scale the loss dynamically, starting here (default: 2^24 with O2, otherwise none)", 1);
  add_run_options(command, t);
}

void add_quantize_options(CLI::App& command, ModelArguments& model, QuantizeArguments& q) {
  using enum engine::QuantizeTo;
  static const std::map<std::string, engine::QuantizeTo> targets{
      {"int8", int8}, {"int4", int4}, {"float16", float16}, {"bfloat16", bfloat16}};
  command
      .add_option("MODEL", model.model,
                  "An .onnx, .mindir, .safetensors or .json model; or a language model's folder or .gguf")
      ->required()
      ->type_name("");
  command
      .add_option("OUT", q.output,
                  "The new model: .onnx, .safetensors or .json; or .gguf for a language model")
      ->required()
      ->type_name("");
  command
      .add_option_function<std::string>(
          "--to", [&](const std::string& name) { q.options.to = targets.at(name); },
          "What the weights become")
      ->transform(CLI::IsMember(targets, CLI::ignore_case))
      ->required()
      ->type_name("");
  CLI::Option* data =
      command
          .add_option("--data", q.data,
                      "Typical inputs, as an .npz with an array per input. With them, int8 has static ranges")
          ->type_name("FILE");
  command.add_flag("--dynamic", q.options.dynamic, "Use the data only to measure the errors");
  command
      .add_option("--skip", q.skip,
                  "Leave the weights whose names match, and their layers; * and ? are wildcards")
      ->option_text("PATTERN ...");
  command
      .add_option("--block-size", q.options.block_size,
                  "For int4, how many weights share a scale (default: 32)")
      ->type_name("N");
  command.add_option("--adapter", q.adapter, "Merge this LoRA adapter into a language model first")
      ->type_name("DIR");
  add_input_options(command, model, true)->excludes(data);
  add_seed_option(command, model);
  add_threads_option(command, model.compile);
}

/// The chosen command runs during parsing, and leaves its exit status in `status`.
void add_commands(CLI::App& app, Settings& s, int& status) {
  const Commands add{app, status};

  CLI::App& run_command =
      add("run", "Run a model and write each output as DIR/<name>.npy", "model.onnx -i image=cat.npy -o out",
          [&] { return run(dumping_to_output(s), s.output, s.fetch); });
  add_model_options(run_command, s.model, false);
  run_command.add_option("-o,--output", s.output, "The folder for the results; it is created")
      ->required()
      ->option_text("DIR REQUIRED");
  run_command.add_option("--fetch", s.fetch, "Also write this inner value")->option_text("NAME ...");

  CLI::App& grad_command = add("grad", "Write the gradient of the sum of the first output as DIR/<name>.npy",
                               "model.onnx -i image=cat.npy --wrt image fc.weight -o out", [&] {
                                 const ModelArguments& model = dumping_to_output(s);
                                 return grad(model, s.output, s.wrt);
                               });
  add_model_options(grad_command, s.model, false);
  grad_command.add_option("--wrt", s.wrt, "An input or a weight")
      ->required()
      ->option_text("NAME ... REQUIRED");
  grad_command.add_option("-o,--output", s.output, "The folder for the results; it is created")
      ->required()
      ->option_text("DIR REQUIRED");

  CLI::App& train_command = add("train", "Train a model's weights; Ctrl-C saves a checkpoint",
                                "model.onnx --data train.npz --loss cross_entropy --optimizer adam --lr 1e-3 "
                                "--batch-size 64 --epochs 3 --save trained.safetensors",
                                [&] {
                                  claim_training_outputs(with_model_found(s), s.train);
                                  return train(s.model, s.train);
                                });
  train_command.add_option("MODEL", s.model.model, "An .onnx, .mindir, .safetensors or .json model")
      ->option_text("REQUIRED");
  add_train_options(train_command, s.train);
  add_seed_option(train_command, s.model);
  add_dump_option(train_command, s.model);
  add_execution_options(train_command, s.model.compile);

  CLI::App& bench_command = add("bench", "Time a model; inputs that are not given are made up",
                                "model.onnx --size batch=8 --threads 2 --json",
                                [&] { return bench(with_model_found(s), s.seconds, s.json); });
  add_model_options(bench_command, s.model, true);
  bench_command.add_flag("--json", s.json,
                         "Print median_ms, p99_ms, first_result_ms and peak_rss_mb as JSON");

  CLI::App& profile_command =
      add("profile", "Time each node, against what this machine can reach", "model.onnx --trace trace.json",
          [&] { return profile(with_model_found(s), s.seconds, s.output); });
  add_model_options(profile_command, s.model, true);
  for (CLI::App* command : {&bench_command, &profile_command}) {
    command->add_option("--seconds", s.seconds, "How long to measure (default: 2)")
        ->check(CLI::Range(0.0, 86400.0))
        ->option_text("S");
  }
  profile_command.add_option("--trace", s.output, "Write one run for Perfetto or chrome://tracing")
      ->option_text("FILE");

  CLI::App& diff_command = add("diff", "Name the first node at which two ways of running a model diverge",
                               "model.onnx --backend simd --against eigen",
                               [&] { return diff(with_model_found(s), s.against, s.tolerance); });
  add_model_options(diff_command, s.model, true);
  std::vector<std::string> baselines = backend_names();
  baselines.emplace_back("unoptimized");
  diff_command
      .add_option("--against", s.against,
                  "What differs in the other run (default: reference kernels, unoptimised)")
      ->transform(CLI::IsMember(baselines, CLI::ignore_case))
      ->type_name("NAME");
  diff_command
      .add_option("--tolerance", s.tolerance,
                  "For the largest difference over the largest magnitude (default: 1e-4)")
      ->check(CLI::NonNegativeNumber)
      ->option_text("X");

  CLI::App& check_command =
      add("check", "Run ONNX test-case folders; fails only on a wrong result", "data/node/test_conv* --json",
          [&] { return check(s.folders, s.model.compile, s.json); });
  check_command
      .add_option("DIR", s.folders, "A folder with model.onnx and test_data_set_*, or a folder of those")
      ->required()
      ->type_name("");
  check_command.add_flag("--json", s.json, "Print the names that passed, failed and are unsupported as JSON");
  add_execution_options(check_command, s.model.compile);

  CLI::App& inspect_command =
      add("inspect", "Show a model's signature, operators, weights and FLOPs, or all that is unsupported",
          "model.onnx --dot | dot -Tsvg > model.svg", [&] { return inspect(with_model_found(s), s.view); });
  add_model_options(inspect_command, s.model, true);
  for (CLI::App* command : {&train_command, &inspect_command}) {
    command
        ->add_option("--shard", s.model.shards,
                     "Under mpirun, cut the weights whose names match into so many slices along each axis")
        ->option_text("PATTERN=N,N ...");
  }
  CLI::Option* plan = inspect_command.add_flag_callback(
      "--plan", [&] { s.view = View::plan; }, "Show the kernels and the backend of each");
  CLI::Option* dot = inspect_command
                         .add_flag_callback(
                             "--dot", [&] { s.view = View::dot; }, "Print a Graphviz drawing")
                         ->excludes(plan);
  inspect_command
      .add_flag_callback(
          "--text", [&] { s.view = View::text; }, "Print every node")
      ->excludes(plan)
      ->excludes(dot);

  CLI::App& convert_command =
      add("convert", "Convert between model formats, or between tensor formats, by extension",
          "model.onnx model.safetensors", [&] { return convert(s.model, s.output, s.obf_ratio); });
  convert_command
      .add_option(
          "IN", s.model.model,
          "A model (.onnx, .mindir, .safetensors, .json) or tensors (.npz, .safetensors, .ckpt, .gguf, or "
          "an index of shards)")
      ->required()
      ->type_name("");
  convert_command
      .add_option("OUT", s.output,
                  "A model (.safetensors, .json, .onnx, .mindir) or tensors (.npz, .safetensors, .ckpt)")
      ->required()
      ->type_name("");
  CLI::Option* ratio =
      convert_command.add_option("--obf-ratio", s.obf_ratio, "Obfuscate this fraction of the model's nodes")
          ->type_name("X");
  ratio->needs(add_seed_option(convert_command, s.model)->needs(ratio));

  add_quantize_options(
      add("quantize", "Store a model's weights in fewer bits, and report its size and errors",
          "model.onnx small.onnx --to int8 --data samples.npz",
          [&] {
            return (is_language_model(s.model.model) ? quantize_language_model : quantize)(s.model,
                                                                                           s.quantize);
          }),
      s.model, s.quantize);

  add_language_commands(add);

  add("backends", "List the linked backends, the preferred one first", "", list_backends);
  add("ops", "List the operators with their attributes", "", [&] {
    return s.onnx ? list_onnx_ops() : list_ops();
  }).add_flag("--onnx", s.onnx, "List the ONNX operators that are imported, as a Markdown table");
}

int parse_and_run(const std::vector<std::string>& arguments) {
  CLI::App app("Runs, trains, times, checks, converts and quantises models, and generates text.",
               "enginectl");
  app.allow_windows_style_options(false);  // a path may start with a slash
  app.set_version_flag("--version", ENGINE_VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "Exit status: 0 on success, 1 on a failed run or comparison, 2 on bad usage.\n'enginectl COMMAND "
      "--help' describes a command.");
  Settings settings;
  int status = 0;
  add_commands(app, settings, status);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend() - 1));  // it takes them from the back
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_usage;
  } catch (const NeedsCudaProgram& program) {
    engine::program::become(program.path, arguments);
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return bad_usage;
  }
  if (std::fflush(stdout) != 0) throw engine::FileError("cannot write to standard output");
  return status;
}

}  // namespace
}  // namespace enginectl

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments = engine::program::start(argc, argv);
    enginectl::guard_against_overwrites();
    return enginectl::parse_and_run(arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "enginectl: %s\n", enginectl::printable(error.what()).c_str());
    return dynamic_cast<const enginectl::UsageError*>(&error) != nullptr ? enginectl::bad_usage
                                                                         : enginectl::failure;
  }
}
