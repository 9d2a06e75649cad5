/// @file
/// The public headers' only uses of compiler extensions, each with a form for compilers that lack it.
#pragma once

/// @cond
#if defined(__GNUC__) || defined(__clang__)
// Older versions of Clang have no std::source_location.
#define ENGINE_THIS_FILE __builtin_FILE()
#define ENGINE_THIS_LINE __builtin_LINE()
#define ENGINE_NOINLINE [[gnu::noinline]]
#define ENGINE_INITIALIZED_FIRST [[gnu::init_priority(101)]]
#else
#include <source_location>
#define ENGINE_THIS_FILE std::source_location::current().file_name()
#define ENGINE_THIS_LINE static_cast<int>(std::source_location::current().line())
#define ENGINE_NOINLINE
#define ENGINE_INITIALIZED_FIRST
#endif
/// @endcond
