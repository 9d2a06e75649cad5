"""Times several sides in alternating rounds."""

import multiprocessing
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

Times = dict[str, list[float]]  # milliseconds by side, per round
Ask = Callable[[str], list[float]]  # sends a program a line, and gives its answer
Result = TypeVar("Result")

REST_SECONDS = 0.2  # lets the other side's threads stop spinning
WARM_SECONDS = 0.1
TIMED_SECONDS = 0.3


def milliseconds(run: Callable[[], object]) -> float:
    """The median of one round."""
    time.sleep(REST_SECONDS)
    times: list[float] = []
    for seconds, least in ((WARM_SECONDS, 1), (TIMED_SECONDS, 3)):
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < least:
            run()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def served_round(ask: Ask, word: str = "time") -> float:
    """The same for a program that answers "WORD SECONDS"."""
    time.sleep(REST_SECONDS)
    ask(f"{word} {WARM_SECONDS}")
    return ask(f"{word} {TIMED_SECONDS}")[0]


def alternate(sides: dict[str, Callable[[], float]], rounds: int) -> Times:
    times: Times = {side: [] for side in sides}
    for _ in range(rounds):
        for side, measure in sides.items():
            times[side].append(measure())
    return times


def ratios(times: Times, peer: str) -> list[float]:
    return [theirs / ours for theirs, ours in zip(times[peer], times["engine"], strict=True)]


def spread_cell(each: list[float]) -> str:
    return f"{statistics.median(each):.2f}x ({min(each):.2f}-{max(each):.2f})"


def ratio_cell(times: Times, peer: str) -> str:
    return spread_cell(ratios(times, peer))


def time_cell(times: Times, side: str) -> str:
    return (
        f"{float(f'{statistics.median(times[side]):.3g}'):g}" if side in times else ""
    )  # 1420, not 1.42e+03


def on_cpus(count: int, function: Callable[..., Result], *arguments: object) -> Result:
    """Calls in a new process that has only so many CPUs, since not every peer can be told its threads."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def serving(command: Sequence[str | Path]) -> Iterator[Ask]:
    """Starts a program that answers each line with numbers, and gives a function that asks it."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(line: str) -> list[float]:
            assert process.stdin is not None and process.stdout is not None
            print(line, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline().split()):
                raise RuntimeError(f"{command[0]} failed")
            return [float(word) for word in answer]

        yield ask
