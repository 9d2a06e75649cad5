#!/usr/bin/env python3
"""Prints the list of what a shared library exports, in the form that the system's linker reads.

That is what the public headers declare, and the few internal functions that our other libraries call. So no
declaration needs a mark, and one set of objects makes both the static and the shared library, on Windows too.
"""

import argparse
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

C_NAME = re.compile(r"_?engine_\w+(\(\))?")  # or a backend's entry function
# A template does not match, and needs no export: its user compiles it.
CPP_NAME = re.compile(
    r"(?:[a-z -]+ (?:for|to) )?engine::((?:\w+::)*)(operator[^(]*|~?\w+)(?:\[abi:\w+\])?(\(|$)"
)


class Symbol(NamedTuple):
    name: str
    kind: str  # nm's letter
    spelling: str


def symbols(nm: str, archives: list[str]) -> set[Symbol]:
    def listed(*options: str) -> list[tuple[str, str]]:
        text = subprocess.run([nm, "-gp", *options, *archives], capture_output=True, text=True, check=True)
        return re.findall(r"^[\da-f -]+ (\w) (.+)$", text.stdout, re.MULTILINE)

    if not archives:
        return set()
    pairs = zip(listed(), listed("-C"), strict=True)
    return {Symbol(name, kind, spelling) for (kind, name), (_, spelling) in pairs}


def declared_in(code: str) -> set[str]:
    """The namespaces, classes and functions, without the classes that are only announced."""
    classes = re.findall(r"\b(?:class|struct) (\w+)(?: final)? [:{]", code)
    namespaces = re.findall(r"\w+", " ".join(re.findall(r"\bnamespace ([\w:]+) {", code)))
    return {*classes, *namespaces, *re.findall(r"(\w+|operator)[^\w\s]*\(", code)}


class PublicNames:
    """What the headers declare. Their inline code also needs what they declare in a namespace `detail`."""

    def __init__(self, folder: Path) -> None:
        code = "".join(header.read_text("utf-8") for header in sorted(folder.glob("**/*.hpp")))
        code = re.sub(r"//(?! namespace).*", "", code)
        detail = re.compile(
            r"namespace [\w:]*detail {(?:\n[^\n]*\n}\n|.*?// namespace [\w:]*detail)", re.DOTALL
        )
        self.inside_detail = declared_in("".join(detail.findall(code)))
        self.outside_detail = declared_in(detail.sub("", code))

    def has(self, symbol: Symbol) -> bool:
        found = CPP_NAME.match(symbol.spelling)
        if not found or symbol.kind == "W":  # an inline function
            return False
        words = {*re.findall(r"\w+", found[1]), re.sub(r"^~|(?<=^operator)\W.*", "", found[2])}
        if "detail" in words:
            return words - set(found[1].partition("detail")[0].split("::")) <= self.inside_detail
        return words <= self.outside_detail


def version_script(public: list[Symbol], private: list[Symbol]) -> str:
    def block(listed: list[Symbol]) -> str:
        return "global:\n" + "".join(f"  {symbol.name};\n" for symbol in listed) if listed else ""

    return f"ENGINE {{\n{block(public)}local: *;\n}};\nENGINE_PRIVATE {{\n{block(private)}}};\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--system", required=True)
    parser.add_argument("--nm", required=True)
    parser.add_argument("--headers", type=Path, help="without them, only the C API is exported")
    parser.add_argument("--own", nargs="+", required=True, help="the library's archives")
    parser.add_argument("--users", nargs="*", default=[], help="the archives of our other libraries")
    arguments = parser.parse_args()
    names = PublicNames(arguments.headers) if arguments.headers else None
    used = symbols(arguments.nm, arguments.users)
    wanted = {each.name for each in used if each.kind == "U"} - {
        each.name for each in used if each.kind != "U"
    }
    public, private = [], []
    for symbol in sorted(
        {each.name: each for each in symbols(arguments.nm, arguments.own) if each.kind != "U"}.values()
    ):
        c_name = C_NAME.fullmatch(symbol.spelling)
        if (c_name and (names or not c_name[1])) or (names and names.has(symbol)):
            public.append(symbol)
        elif symbol.name in wanted and "engine::" in symbol.spelling:
            private.append(symbol)

    if arguments.system == "windows":
        print(
            "EXPORTS",
            *(each.name + ("" if each.kind == "T" else " DATA") for each in public + private),
            sep="\n",
        )
    elif arguments.system == "darwin":
        print(*(each.name for each in public + private), sep="\n")
    else:
        print(version_script(public, private))


if __name__ == "__main__":
    main()
