// For a build without engine-text.
#include "options.hpp"

namespace enginectl {

void add_language_commands(const Commands& /*add*/) {}

int quantize_language_model(const ModelArguments& /*from*/, const QuantizeArguments& /*arguments*/) {
  throw engine::UnsupportedError("this build has no language models; it needs PCRE2 and utf8proc");
}

}  // namespace enginectl
