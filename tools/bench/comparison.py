"""What the checks against peers share."""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.generic]
Arrays: TypeAlias = dict[str, Array]


def parse_arguments(check: str, description: str | None, names: Sequence[str] = ()) -> argparse.Namespace:
    """`build` is the build folder, and `names` the chosen ones of `names`."""
    parser = argparse.ArgumentParser(prog=f"tools/dev reference {check}", description=description)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    if names:
        parser.add_argument("names", nargs="*", choices=names)
    arguments = parser.parse_args()
    arguments.names = getattr(arguments, "names", None) or names
    return arguments


def build_folder(check: str, description: str | None) -> Path:
    return Path(parse_arguments(check, description).build)


def relative_error(ours: Sequence[Array], theirs: Sequence[Array]) -> float:
    """The largest relative L2 error, or infinity if a shape or dtype differs."""
    if [(a.shape, a.dtype) for a in ours] != [(b.shape, b.dtype) for b in theirs]:
        return float("inf")
    errors = []
    for a, b in zip(ours, theirs, strict=True):
        a, b = a.astype(np.float64), b.astype(np.float64)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        errors.append(np.linalg.norm(a[differs] - b[differs]) / max(np.linalg.norm(b[np.isfinite(b)]), 1e-30))
    return float(np.max(errors, initial=0))


def enginectl(build: Path, *arguments: str | Path) -> str:
    return subprocess.run(
        [build / "enginectl", *arguments], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def results_of(build: Path, command: str, model: Path, inputs: Arrays, *options: str) -> list[Array]:
    """What `enginectl run` or `grad` writes, in order."""
    with tempfile.TemporaryDirectory() as scratch:
        given = []
        for position, (name, array) in enumerate(inputs.items()):
            np.save(f"{scratch}/{position}.npy", array)
            given += ["-i", f"{name}={scratch}/{position}.npy"]
        lines = enginectl(build, command, model, "-o", f"{scratch}/out", *given, *options).splitlines()
        return [np.load(line.rpartition(" -> ")[2]) for line in lines]


class Report:
    def __init__(self) -> None:
        self.outcomes: list[bool] = []
        self.skipped = 0

    def add(self, name: str, error: float, tolerance: float) -> None:
        self.outcomes.append(error <= tolerance)
        print(f"{'ok  ' if self.outcomes[-1] else 'FAIL'} {error:.1e}  {name}", flush=True)

    def fail(self, name: str, cause: object) -> None:
        self.add(f"{name}: {cause}", float("inf"), 0)

    def skip(self, name: str, cause: object) -> None:
        self.skipped += 1
        print(f"skip {name}: {cause}", flush=True)

    def finish(self) -> None:
        print(
            f"{self.outcomes.count(True)} passed, {self.outcomes.count(False)} failed, {self.skipped} skipped"
        )
        raise SystemExit(0 if self.outcomes and all(self.outcomes) else 1)
