"""Runs every linter. clang-tidy's verdicts are cached by the content of a file and what it includes."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from documentation import broken_links, names_without_comment
from layers import includes_from_above
from portability import system_dependences

CLANG_FORMAT = "clang-format-16"
CLANG_TIDY = "clang-tidy-16"
SETTINGS = Path(".clang-tidy").resolve()
GCC_ONLY = ("-Werror", "-fvect-cost-model=dynamic")  # flags that clang-tidy must not get


def tracked(*patterns: str) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns]
    return [name for name in subprocess.check_output(command, text=True).splitlines() if Path(name).exists()]


def succeeds(*command: str) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def reports_nothing(problems: Iterable[str]) -> bool:
    found = list(problems)
    print(*found, sep="\n", end="\n" if found else "")
    return not found


@cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def tidy(entry: dict[str, str], verdicts: Path, version: bytes) -> bool:
    folder = Path(entry["directory"])
    words = [word for word in shlex.split(entry["command"]) if not word.endswith("ccache")]
    compiler, *flags = [word for word in words[: words.index("-MD")] if word not in GCC_ONLY]
    rule = subprocess.check_output([compiler, *flags, "-M", entry["file"]], cwd=folder, text=True)
    inputs = [(folder / name).resolve() for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    verdict = verdicts / hashlib.sha256(version + b"".join(map(digest, [SETTINGS, *inputs]))).hexdigest()
    if verdict.exists():
        return True
    command = [CLANG_TIDY, "--quiet", f"--config-file={SETTINGS}", entry["file"], "--", *flags]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    verdict.touch()
    return True


def tidy_all(build: Path, verdicts: Path) -> bool:
    entries = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    ours = [
        entry for name, entry in entries.items() if re.match(r"\.\./(?!subprojects/)|.*-unity\d+\.cpp$", name)
    ]
    verdicts.mkdir(parents=True, exist_ok=True)
    check = partial(tidy, verdicts=verdicts, version=subprocess.check_output([CLANG_TIDY, "--version"]))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return all(list(pool.map(check, ours)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev lint", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--fix", action="store_true", help="reformat the code first")
    arguments = parser.parse_args()
    cpp, python = tracked("*.cpp", "*.hpp", "*.cuh", "*.c", "*.h"), tracked("*.py")
    if arguments.fix:
        succeeds(CLANG_FORMAT, "-i", *cpp)
        succeeds("ruff", "format", *python)

    outcomes = {
        "clang-format": succeeds(CLANG_FORMAT, "--dry-run", "--Werror", *cpp),
        "layers": reports_nothing(includes_from_above(cpp)),
        "portability": reports_nothing(system_dependences(cpp)),
        "comments": reports_nothing(names_without_comment()),
        "links": reports_nothing(broken_links(tracked("*.md"))),
        "ruff": succeeds("ruff", "check", *python) & succeeds("ruff", "format", "--check", *python),
        "mypy": succeeds("mypy", *python),
        "clang-tidy": tidy_all(arguments.build, arguments.cache),
    }
    if failed := [name for name, passed in outcomes.items() if not passed]:
        raise SystemExit(f"lint failed: {', '.join(failed)}")
    print("lint passed")


if __name__ == "__main__":
    main()
