// LoRA adapters in the folder layout of Hugging Face's PEFT.
#pragma once

#include "text/model_files.hpp"

namespace engine::text::detail {

/// Replaces the decoder's adapters, or throws and changes nothing.
Parameters read_peft_adapter(const Path& folder, Decoder& decoder);
void write_peft_adapter(const Path& folder, Decoder& decoder, const Path& base_model);

}  // namespace engine::text::detail
