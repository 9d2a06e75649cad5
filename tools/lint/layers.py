"""Checks that includes point down the layers of docs/internals/architecture.md."""

import re
from collections.abc import Iterator
from pathlib import Path

# From the bottom. A folder may include itself and those before it.
LAYERS = [
    *("platform", "core", "ir", "kernel", "trace", "ops", "passes", "backends"),
    *("autodiff", "dist", "runtime", "io", "nn", "train", "interop", "text", "c"),
]

# Public headers keep the places that programs know. These are not in their folder's layer.
PUBLIC_LAYERS = {
    "platform": "core/compiler core/error core/file_access core/host core/parallel",
    "ir": "graph/attributes graph/kernel graph/op graph/graph graph/function",
    "kernel": "graph/backend graph/execution",
    "trace": "graph/control",
}
HEADER_LAYERS = {
    f"engine/{name}.hpp": layer for layer, names in PUBLIC_LAYERS.items() for name in names.split()
}


def layer_of(header: str) -> str:
    """For a path as an #include spells it."""
    return HEADER_LAYERS.get(header, header.removeprefix("engine/").split("/")[0])


def includes_from_above(sources: list[str]) -> Iterator[str]:
    for source in sources:
        top, _, rest = source.partition("/")
        own = top if top == "backends" else layer_of(rest)
        if top not in ("src", "include", "backends") or rest == "engine/engine.hpp" or rest.endswith(".h"):
            continue
        for header in re.findall(r'^#include ["<](.*/.*)[">]', Path(source).read_text(), re.MULTILINE):
            if (
                own == "text"
                and layer_of(header) in LAYERS[: LAYERS.index(own)]
                and not header.startswith("engine/")
            ):
                yield f"{source}: includes {header}, which is not public"
            if layer_of(header) in LAYERS[LAYERS.index(own) + 1 :]:
                yield f"{source}: includes {header}, which is above {own}"
