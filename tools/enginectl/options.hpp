// The options that several commands share, and the kinds of them.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "train.hpp"

/// The command line is UTF-8 on every system.
template <>
inline bool CLI::detail::lexical_cast(const std::string& input, std::filesystem::path& output) {
  output = engine::path_from_utf8(input);
  return true;
}

namespace enginectl {

/// Loading NVIDIA's libraries would slow every start, so only a second program beside this one links them.
struct NeedsCudaProgram {
  std::filesystem::path path;
};

/// Adds commands. The chosen one runs during parsing, and leaves its exit status.
struct Commands {
  CLI::App& operator()(const char* name, const char* description, const char* example,
                       const std::function<int()>& action) const {
    return *app.add_subcommand(name, description)
                ->footer(fmt::format("Example: enginectl {} {}", name, example))
                ->callback([&result = status, action] { result = action(); });
  }

  CLI::App& app;
  int& status;
};

/// Adds options that check their values.
struct Options {
  CLI::Option* choice(const char* name, std::string& value, const char* description,
                      const std::vector<std::string>& choices) const {
    return command.add_option(name, value, description)
        ->transform(CLI::IsMember(choices, CLI::ignore_case))
        ->type_name("");
  }
  CLI::Option* count(const char* name, std::int64_t& value, const char* description, int least = 1) const {
    return command.add_option(name, value, description)
        ->check(CLI::Range(least, INT32_MAX).description(""))
        ->type_name("N");
  }
  CLI::Option* number(const char* name, auto& value, const char* description, double least) const {
    const auto check = [least](const std::string& text) {
      const double given = std::strtod(text.c_str(), nullptr);
      return given >= least && std::isfinite(given)
                 ? std::string()
                 : fmt::format("must be a finite number, {} {}",
                               least > 0 && least < 1 ? "above" : "at least", std::floor(least));
    };
    return command.add_option(name, value, description)->check(check)->type_name("X");
  }
  CLI::Option* file(const char* name, std::filesystem::path& value, const char* description,
                    const char* kind = "FILE") const {
    return command.add_option(name, value, description)->type_name(kind);
  }

  CLI::App& command;
};

std::vector<std::string> backend_names();
void add_threads_option(CLI::App& command, engine::CompileOptions& options);
/// The device, the threads, the backend, the precision and the check for NaN.
void add_device_options(CLI::App& command, engine::CompileOptions& options);
void add_execution_options(CLI::App& command, engine::CompileOptions& options);
/// Those of `train` that `finetune` has too.
void add_run_options(CLI::App& command, TrainArguments& t);

/// `tokenize`, `generate`, `perplexity` and `finetune`, if the build has them.
void add_language_commands(const Commands& add);

}  // namespace enginectl
