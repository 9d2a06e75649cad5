"""Checks that only src/platform/ names an operating system, and that the public headers are standard C++."""

import re
from collections.abc import Iterator
from pathlib import Path

# The product. The cuda and mpi backends, the tests and the benchmarks may be for one system.
CHECKED = (
    "include/",
    "src/",
    "backends/simd/",
    "backends/eigen/",
    "backends/onednn/",
    "tools/enginectl/",
    "examples/",
)
# The standard C++ headers have no extension. Those that have one must be among these, so a new system header
# cannot slip by.
PORTABLE = re.compile(
    r"(engine|CLI|dlpack|Eigen|fmt|hwy|nlohmann|oneapi|protozero|unsupported/Eigen)/.*"
    r"|(jerror|jpeglib|omp|pcre2|png|utf8proc|zip|zlib)\.h"
    r"|(stddef|stdint|arm_neon|immintrin|wasm_simd128)\.h|\w+"
)
SYSTEM_MACRO = re.compile(r"\b(_WIN32|_WIN64|__APPLE__|__linux__|__unix__|__EMSCRIPTEN__|__MINGW\w+)\b")
EXTENSION = re.compile(r"__builtin_\w+|__attribute__|__restrict|__int128|\bgnu::\w+|#pragma (?!once)\w+")


def system_dependences(sources: list[str]) -> Iterator[str]:
    for source in sources:
        if not source.startswith(CHECKED) or source.startswith("src/platform/"):
            continue
        text = Path(source).read_text()
        for header in re.findall(r"^#\s*include <(.*)>", text, re.MULTILINE):
            if not PORTABLE.fullmatch(header):
                yield f"{source}: includes <{header}>, which only src/platform/ may"
        for name in SYSTEM_MACRO.findall(text) + re.findall(r'"platform/(?:linux|posix|windows)/.*"', text):
            yield f"{source}: uses {name}, which only src/platform/ may"
        if source.startswith("include/") and source != "include/engine/core/compiler.hpp":
            for extension in EXTENSION.findall(text):
                yield f"{source}: uses {extension}; give it a portable form in engine/core/compiler.hpp"
