// The instruction sets that Highway compiles for. This comes before its headers.
#pragma once

// Tiles are arrays of vectors, which the sizeless types of SVE and RVV cannot form; those CPUs get NEON or
// plain code. SSSE3 would only add build time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
