#!/usr/bin/env python3
"""Runs a doctest program's cases side by side, each in its own process, so that a crash costs only one.

usage: run.py [EMULATOR] PROGRAM [DOCTEST OPTION...]
"""

import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed


def run(*options: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*sys.argv[1:], "--no-colors", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )


def case_names(*options: str) -> list[str]:
    listing = run("--list-test-cases", *options).stdout
    found = re.search(r"^=+\n(.*?)^=+$", listing, re.MULTILINE | re.DOTALL)
    if found is None:
        sys.exit(listing)
    return found[1].splitlines()


def main() -> int:
    names = case_names()
    skipped = len(case_names("--no-skip")) - len(names)
    failed = 0
    reasons = Counter[str]()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {pool.submit(run, f"--first={n}", f"--last={n}"): name for n, name in enumerate(names, 1)}
        try:
            for finished in as_completed(runs):
                result = finished.result()
                if result.returncode == 0 and " passed, 0 failed" in result.stdout:
                    reasons.update(re.findall(r"^skipped: (.*)", result.stdout, re.MULTILINE))
                    print(end=".", flush=True)
                else:
                    failed += 1
                    print(f"\nFAILED with status {result.returncode}: {runs[finished]}")
                    print(result.stdout, flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    print(*(f"\n{count} skipped, since {reason}" for reason, count in reasons.most_common()), sep="")
    passed = len(names) - failed - reasons.total()
    print(f"{passed} passed, {failed} failed, {skipped + reasons.total()} skipped")
    return 1 if failed or not names else 0


if __name__ == "__main__":
    sys.exit(main())
