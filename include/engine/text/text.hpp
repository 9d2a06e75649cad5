/// @file
/// Includes the engine's API and all of `engine-text`, the library of tokenizers and language models.
#pragma once

#include "engine/engine.hpp"
#include "engine/text/finetune.hpp"
#include "engine/text/session.hpp"
