"""Prints the speed beside the peers'. docs/reference/performance.md has the method."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import timeit
from concurrent.futures.process import BrokenProcessPool
from importlib.metadata import version
from pathlib import Path

import inference_speed
from rounds import Times, on_cpus, ratio_cell, ratios, spread_cell, time_cell

# The peers are imported where they are needed, since each measuring process imports this file again.

Bars = dict[str, list[float]]  # the rounds' ratios by workload


PAGES = Path("docs/reference/performance")
printed: list[str] = []


def say(text: str) -> None:
    printed.append(text)
    print(text, flush=True)


def print_row(*cells: object) -> None:
    say("| " + " | ".join(map(str, cells)) + " |")


def print_header(*cells: str) -> None:
    say("")
    print_row(*cells)
    say("|---" * len(cells) + "|")


def prepare(name: str, folder: Path) -> None:
    import numpy as np
    import torch
    from quantized_workloads import CONVERTED
    from survey_workloads import SURVEY
    from workloads import OTHERS, WORKLOADS, export

    if (folder / f"{name}.npz").exists():
        return
    if converted := CONVERTED.get(name):
        prepare(converted.source, folder)
        converted.write(folder / f"{converted.source}.onnx", folder / f"{name}.onnx")
        shutil.copy(folder / f"{converted.source}.npz", folder / f"{name}.npz")
    else:
        workload = (WORKLOADS | OTHERS | SURVEY)[name]
        export(workload, folder / f"{name}.onnx", dynamo=True, dynamic=False)
        torch.manual_seed(1)
        np.savez(folder / f"{name}.npz", **{key: value.numpy() for key, value in workload.inputs(1).items()})


def inference_table(
    given: argparse.Namespace, names: list[str], thread_counts: list[int], with_onednn: bool
) -> Bars:
    extra = ["onednn"] * with_onednn
    print_header(
        "workload",
        "threads",
        "engine ms",
        *(f"{side} backend ms" for side in extra),
        "against ONNX Runtime",
        "against OpenVINO",
    )
    bars, against_best = {}, {}
    for name in names:
        prepare(name, given.build / "workloads")
        for threads in thread_counts:
            times = on_cpus(
                threads, inference_speed.measure, given.build, name, threads, given.rounds, with_onednn
            )
            print_row(
                name,
                threads,
                *(time_cell(times, side) for side in ["engine", *extra]),
                ratio_cell(times, "ONNX Runtime"),
                ratio_cell(times, "OpenVINO") if "OpenVINO" in times else "does not load",
            )
            bars[name] = ratios(times, "ONNX Runtime")
            against_best[name] = statistics.median(ratios(times, best_peer(times)))
    mean = statistics.geometric_mean(map(statistics.median, bars.values()))
    say(f"\nWith {threads} threads, the geometric mean against ONNX Runtime is {mean:.2f}x.")
    mean, least = statistics.geometric_mean(against_best.values()), min(against_best.values())
    say(f"Against the best peer it is {mean:.2f}x, and the least ratio is {least:.2f}x.")
    return bars


def best_peer(times: Times) -> str:
    return min(
        times.keys() - {"engine", "onednn", "float32"}, key=lambda peer: statistics.median(times[peer])
    )


def converted_table(given: argparse.Namespace, names: list[str]) -> Bars:
    from quantized_workloads import CONVERTED

    peers = ("ONNX Runtime", "OpenVINO")
    print_header(
        "workload",
        "engine ms",
        *(f"against {side}" for side in (*peers, "our float32")),
        "our error",
        "ONNX Runtime's",
    )
    bars = {}
    threads = given.threads[-1]
    for name in names:
        prepare(name, given.build / "workloads")
        arguments = (given.build, name, CONVERTED[name].source, threads, given.rounds)
        try:
            times, errors = on_cpus(threads, inference_speed.measure_converted, *arguments, True)
        except BrokenProcessPool:  # OpenVINO crashes on some models
            times, errors = on_cpus(threads, inference_speed.measure_converted, *arguments, False)
        cells = (
            ratio_cell(times, side) if side in times else "does not load" for side in (*peers, "float32")
        )
        print_row(name, time_cell(times, "engine"), *cells, *(f"{error:.2g}" for error in errors))
        bars[name] = ratios(times, best_peer(times))
    mean = statistics.geometric_mean(map(statistics.median, bars.values()))
    say(f"\nWith {threads} threads, the geometric mean against the best peer is {mean:.2f}x.")
    return bars


def training_table(given: argparse.Namespace, names: list[str]) -> Bars:
    import training_speed

    sides = [*training_speed.PEERS, "engine"]
    print_header("step", "threads", *(f"{side} ms" for side in sides), "best peer", "against it")
    bars = {}
    for name in names:
        for threads in given.threads:
            times = on_cpus(threads, training_speed.measure, given.build, name, threads, given.rounds)
            print_row(
                name,
                threads,
                *(time_cell(times, side) for side in sides),
                best_peer(times),
                ratio_cell(times, best_peer(times)),
            )
            bars[name] = ratios(times, best_peer(times))
    return bars


def imported_table(given: argparse.Namespace, names: list[str]) -> None:
    import training_speed

    print_header("step", "PyTorch ms", "engine ms", "against PyTorch")
    medians = []
    for name in names:
        threads = given.threads[-1]
        times = on_cpus(threads, training_speed.measure_imported, given.build, name, threads, given.rounds)
        print_row(name, time_cell(times, "PyTorch"), time_cell(times, "engine"), ratio_cell(times, "PyTorch"))
        medians.append(statistics.median(ratios(times, "PyTorch")))
    mean = statistics.geometric_mean(medians)
    say(f"\nWith {threads} threads, the geometric mean is {mean:.2f}x, and the least {min(medians):.2f}x.")


def experts_table(given: argparse.Namespace) -> None:
    import training_speed

    print_header("rows", "engine ms", "against computing all eight", "against PyTorch")
    for rows in (64, 256, 1024):
        threads = given.threads[-1]
        times = on_cpus(threads, training_speed.measure_experts, given.build, rows, threads, given.rounds)
        print_row(
            rows, time_cell(times, "engine"), ratio_cell(times, "all eight"), ratio_cell(times, "PyTorch")
        )


def bfloat16_table(given: argparse.Namespace) -> None:
    import training_speed

    print_header("step", "engine ms", "against our float32")
    for name in ("mlp", "cnn", "resnet18", "encoder"):
        threads = given.threads[-1]
        times = on_cpus(threads, training_speed.measure_bfloat16, given.build, name, threads, given.rounds)
        print_row(name, time_cell(times, "engine"), ratio_cell(times, "float32"))


def parallel_table(given: argparse.Namespace) -> None:
    import parallel_speed

    columns = ("1 rank ms", "2 ranks ms", "2 ranks against 1")
    sides = ("engine", "PyTorch")
    print_header("step", *(f"{side}: {column}" for side in sides for column in columns))
    for name in ("cnn", "encoder"):
        times = parallel_speed.measure(given.build, name, given.rounds)
        cells = []
        for side in sides:
            gains = [2 * one / two for one, two in zip(times[f"{side} 1"], times[f"{side} 2"], strict=True)]
            cells += [time_cell(times, f"{side} 1"), time_cell(times, f"{side} 2"), spread_cell(gains)]
        print_row(name, *cells)


def operators_table(given: argparse.Namespace) -> None:
    from operator_sweep import LIMIT, imported_operators, sweep

    covered: set[str] = set()
    rows = sorted(sweep(given.build, given.rounds, given.cases, covered), key=lambda row: -row.cost)
    if wrong := [row.name for row in rows if not row.is_right]:
        raise RuntimeError(f"these results differ from ONNX Runtime's: {'; '.join(wrong)}")
    over = sum(row.cost > LIMIT for row in rows)
    mean = statistics.geometric_mean(row.cost for row in rows)
    say(f"\nOf {len(rows)} cases on one thread, {over} take over {LIMIT} times ONNX Runtime's time.")
    say(f"The geometric mean is {mean:.2f} times its time. These are the slowest:")
    print_header("case", "engine ms", "our time over ONNX Runtime's")
    for row in rows if given.cases else rows[: max(over, 10)]:
        print_row(row.name, f"{row.milliseconds:.3g}", f"{row.cost:.2f}")
    if not given.cases:
        say(f"\nThe sweep has no case of {', '.join(sorted(imported_operators(given.build) - covered))}.")


def new_widths_table(given: argparse.Namespace) -> None:
    from survey_workloads import export_any_width

    prepare("crnn", folder := given.build / "workloads")
    export_any_width(folder / "crnn_any_width.onnx")
    shutil.copy(folder / "crnn.npz", folder / "crnn_any_width.npz")
    times = inference_speed.measure_new_widths(given.build, "crnn_any_width", given.threads[-1], given.rounds)
    print_header("workload", "engine ms", "against ONNX Runtime")
    print_row("crnn", time_cell(times, "engine"), ratio_cell(times, "peer"))


def start_up_table(given: argparse.Namespace) -> None:
    print_header(
        "workload", "ONNX Runtime ms", "engine ms", "against ONNX Runtime", "ONNX Runtime MB", "engine MB"
    )
    converted = (
        "resnet50_qdq",
        "minilm_s128_dynamic",
        "llama_token_int4",
        "resnet50_float16",
        "minilm_s128_float16",
    )
    for name in ("resnet50", "mobilenet_v2", "minilm_s128", "vit_b16", "tiny_mlp", "router", *converted):
        prepare(name, given.build / "workloads")
        say(inference_speed.start_up_row(given.build, name, given.threads[-1], given.rounds))


def costs_table(given: argparse.Namespace) -> None:
    import torch
    from architectures import exported

    model = exported("bert", "dynamo", given.build)
    print_header("cost", "target", "measured")
    add = statistics.median(timeit.repeat("a + a", number=100_000, globals={"a": torch.randn(16)})) * 10
    say(subprocess.check_output([given.build / "tools/scaling", model, str(add)], text=True).strip())
    with tempfile.TemporaryDirectory() as scratch:

        def megabytes(example: str) -> float:
            subprocess.run(
                ["strip", "-o", f"{scratch}/program", given.build / "examples" / example], check=True
            )
            return Path(scratch, "program").stat().st_size / 1e6

        print_row(
            "a stripped program that imports ONNX and trains", "10 MB", f"{megabytes('finetune'):.1f} MB"
        )
        print_row("one that runs and fine-tunes a language model", "12 MB", f"{megabytes('chat'):.1f} MB")
        command = [
            "c++",
            "-std=c++20",
            "-O2",
            "-Iinclude",
            "-c",
            "examples/fashion_cnn.cpp",
            "-o",
            f"{scratch}/o",
        ]
        print_row(
            "compiling a file that trains a network",
            "4 s",
            f"{timeit.timeit(lambda: subprocess.run(command, check=True), number=1):.1f} s",
        )


def draw(panels: dict[str, Bars], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update(
        {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "0", "font.family": "sans-serif"}
    )
    figure, grid = pyplot.subplots(
        len(panels) // 2, 2, figsize=(9.6, 1.5 * len(panels)), layout="constrained"
    )
    for axes, (title, bars) in zip(grid.flat, panels.items(), strict=True):
        medians = [statistics.median(each) for each in bars.values()]
        drawn = axes.barh(list(bars), medians, color="#3b7dd8", height=0.6)
        axes.bar_label(drawn, fmt="%.2fx", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlim=(0, 1.2 * max(medians)), xticks=[1], xticklabels=["peer"])
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def print_setting(given: argparse.Namespace, peers: str) -> None:
    cpu = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = cpu.get("flags", "").split()
    extensions = ", ".join(name for name in ("avx2", "avx512f", "amx_tile") if name in flags)
    extensions += "; all sides are held to AVX2" * given.avx2
    compiler = subprocess.check_output([os.environ.get("CXX", "c++").split()[-1], "--version"], text=True)
    say(f"# Speed on {given.record or cpu.get('model name')}\n")
    say("`tools/dev bench` wrote this page; [Performance](../performance.md) says how to read it.\n")
    identity = ", ".join(f"{key} {cpu.get(key)}" for key in ("cpu family", "model"))
    say(f"- CPU: {cpu.get('model name')} ({identity}), with {extensions}")
    say(f"- Compiler: {compiler.splitlines()[0]}\n- Peers: {peers}\n- Rounds: {given.rounds}")


def record_page(name: str) -> Path:
    page = PAGES / ("-".join(re.findall(r"[a-z0-9]+", name.lower())) + ".md")
    PAGES.mkdir(exist_ok=True)
    page.write_text("\n".join(printed) + "\n")
    return page


def main() -> None:
    from imported_workloads import IMPORTED
    from quantized_workloads import CONVERTED, HALF, OTHER_QUANTIZED, QUANTIZED
    from survey_workloads import SURVEY
    from training_workloads import TRAINING
    from workloads import OTHERS, WORKLOADS

    sections = {
        "experts": ("A training step through 2 of 8 experts", experts_table),
        "bfloat16": ("A training step in bfloat16 mixed precision", bfloat16_table),
        "operators": ("Single operators", operators_table),
        "new-widths": ("An input width that is new in each run", new_widths_table),
        "ranks": ("Data parallel", parallel_table),
        "start-up": ("From opening the file to the first result", start_up_table),
        "costs": ("Costs that must not grow", costs_table),
    }
    known = [*WORKLOADS, *OTHERS, *SURVEY, *CONVERTED, *TRAINING, *IMPORTED, *sections]
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "workloads",
        nargs="*",
        choices=known,
        metavar="WORKLOAD",
        help=f"any of {', '.join(known)} (default: all)",
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--cases", default="", metavar="REGEX", help="only these cases of the operators")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--avx2",
        action="store_true",
        help="hide newer instructions from all sides; by default only float32 inference",
    )
    parser.add_argument("--training", action="store_true", help="measure only the training steps")
    parser.add_argument("--record", metavar="CPU", help=f"also write this CPU's page and chart in {PAGES}")
    given = parser.parse_args()
    if given.record and (given.workloads or given.cases):
        parser.error("--record needs all the workloads, since it replaces the page")
    chosen = given.workloads or known
    if given.avx2:
        os.environ["LD_PRELOAD"] = str((given.build / "tools/libhide_avx512.so").resolve(strict=True))
        chosen = given.workloads or [*WORKLOADS, *OTHERS, *SURVEY, "operators", "new-widths"]

    if given.training:
        chosen = given.workloads or [*TRAINING, *IMPORTED, "experts", "bfloat16"]

    print_setting(
        given, ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "torch", "jax"))
    )
    panels = {}
    for title, group in (("Inference", WORKLOADS), ("Other families", OTHERS)):
        if names := [name for name in chosen if name in group]:
            say(f"\n## {title}")
            panels[f"{title}, against ONNX Runtime"] = inference_table(
                given, names, given.threads, group is WORKLOADS
            )
    if names := [name for name in chosen if name in SURVEY]:
        say("\n## A survey of architectures")
        inference_table(given, names, given.threads[-1:], False)
    for title, models in (
        ("Quantised", QUANTIZED),
        ("Other quantised models", OTHER_QUANTIZED),
        ("Half precision", HALF),
    ):
        if names := [name for name in chosen if name in models]:
            say(f"\n## {title}")
            bars = converted_table(given, names)
            if models is QUANTIZED:
                panels[f"{title}, against the best peer"] = bars
    if names := [name for name in chosen if name in TRAINING]:
        say("\n## A training step")
        panels["Training, against the best peer"] = training_table(given, names)
    if names := [name for name in chosen if name in IMPORTED]:
        say("\n## A training step of an imported model")
        imported_table(given, names)
    for name, (title, table) in sections.items():
        if name in chosen:
            say(f"\n## {title}")
            table(given)
    if given.record:
        page = record_page(given.record)
        if not given.training:
            draw(panels, page.with_suffix(".svg"))


if __name__ == "__main__":
    main()
