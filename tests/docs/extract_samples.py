#!/usr/bin/env python3
"""Prints the C++ samples of Markdown pages as one source file.

A sample with a function definition stands in a namespace. Any other is the body of a function, nested in
that of the page's previous one, whose names it may use.
"""

import re
import sys
from pathlib import Path

PRELUDE = """#include <engine/engine.hpp>
#include <iostream>
using namespace engine;

// What samples take for granted.
extern Tensor x;
extern nn::Dense net;
extern train::Dataset data;
extern Graph graph;
extern Tensors inputs;
extern std::int64_t seed;
extern void* my_cuda_stream;
"""
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
DEFINITION = re.compile(r"^[\w:<>]+ \w+\(.*\) \{", re.MULTILINE)


def translate(page: Path, number: int) -> str:
    text = page.read_text()
    includes, definitions, bodies = [], [], []
    for sample in re.finditer(r"^```cpp\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        line = text.count("\n", 0, sample.start(1)) + 1
        code = f'#line {line} "{page}"\n' + INCLUDE.sub("", sample[1])
        includes += INCLUDE.findall(sample[1])
        if DEFINITION.search(code):
            definitions.append(code)
        else:
            bodies.append("{\n" + code)
    function = ["void samples() {", *bodies, "}" * (len(bodies) + 1)]
    return "\n".join([*includes, f"namespace page{number} {{", *definitions, *function, "}"])


if __name__ == "__main__":
    print(PRELUDE, *(translate(Path(page), number) for number, page in enumerate(sys.argv[1:])), sep="\n")
