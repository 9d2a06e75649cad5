"""Prints the speed beside the peers', and draws the README's chart. docs/reference/performance.md has the method."""

import argparse
import statistics
import subprocess
import tempfile
import timeit
from importlib.metadata import version
from pathlib import Path

import inference_speed
from rounds import Times, on_cpus, ratio_cell, ratios, spread_cell, time_cell

# The peers are imported where they are needed, since each measuring process imports this file again.

Bars = dict[str, list[float]]  # the rounds' ratios by workload


def print_row(*cells: object, is_header: bool = False) -> None:
    print(
        "\n" * is_header
        + "| "
        + " | ".join(map(str, cells))
        + " |"
        + ("\n" + "|---" * len(cells) + "|") * is_header,
        flush=True,
    )


def prepare(name: str, folder: Path) -> None:
    import numpy as np
    import torch
    from workloads import OTHERS, WORKLOADS, export

    if not (folder / f"{name}.npz").exists():
        workload = (WORKLOADS | OTHERS)[name]
        export(workload, folder / f"{name}.onnx", dynamo=True, dynamic=False)
        torch.manual_seed(1)
        np.savez(folder / f"{name}.npz", **{key: value.numpy() for key, value in workload.inputs(1).items()})


def inference_table(given: argparse.Namespace, names: list[str], with_onednn: bool) -> Bars:
    extra = ["onednn"] * with_onednn
    print_row(
        "workload",
        "threads",
        "engine ms",
        *(f"{side} backend ms" for side in extra),
        "against ONNX Runtime",
        "against OpenVINO",
        is_header=True,
    )
    bars = {}
    for name in names:
        prepare(name, given.build / "workloads")
        for threads in given.threads:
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
    mean = statistics.geometric_mean(map(statistics.median, bars.values()))
    print(f"\nGeometric mean against ONNX Runtime, threads = {threads}: {mean:.2f}x")
    return bars


def best_peer(times: Times) -> str:
    return min(times.keys() - {"engine"}, key=lambda peer: statistics.median(times[peer]))


def training_table(given: argparse.Namespace, names: list[str]) -> Bars:
    import training_speed

    sides = [*training_speed.PEERS, "engine"]
    print_row("step", "threads", *(f"{side} ms" for side in sides), "against the best", is_header=True)
    bars = {}
    for name in names:
        for threads in given.threads:
            times = on_cpus(threads, training_speed.measure, given.build, name, threads, given.rounds)
            print_row(
                name,
                threads,
                *(time_cell(times, side) for side in sides),
                ratio_cell(times, best_peer(times)),
            )
            bars[name] = ratios(times, best_peer(times))
    return bars


def parallel_table(given: argparse.Namespace) -> None:
    import parallel_speed

    columns = ("1 rank ms", "2 ranks ms", "throughput")
    sides = ("engine", "PyTorch")
    print_row("step", *(f"{side}: {column}" for side in sides for column in columns), is_header=True)
    for name in ("cnn", "encoder"):
        times = parallel_speed.measure(given.build, name, given.rounds)
        cells = []
        for side in sides:
            gains = [2 * one / two for one, two in zip(times[f"{side} 1"], times[f"{side} 2"], strict=True)]
            cells += [time_cell(times, f"{side} 1"), time_cell(times, f"{side} 2"), spread_cell(gains)]
        print_row(name, *cells)


def start_up_table(given: argparse.Namespace) -> None:
    print_row(
        "workload", "ONNX Runtime ms", "engine ms", "ratio", "ONNX Runtime MB", "engine MB", is_header=True
    )
    for name in ("resnet50", "mobilenet_v2", "minilm_s128", "vit_b16", "tiny_mlp", "router"):
        prepare(name, given.build / "workloads")
        print(inference_speed.start_up_row(given.build, name, given.threads[-1], given.rounds), flush=True)


def costs_table(given: argparse.Namespace) -> None:
    import torch
    from architectures import exported

    model = exported("bert", "dynamo", given.build)
    print_row("cost", "target", "measured", is_header=True)
    add = statistics.median(timeit.repeat("a + a", number=100_000, globals={"a": torch.randn(16)})) * 10
    subprocess.run([given.build / "tools/scaling", model, str(add)], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            ["strip", "-o", f"{scratch}/program", given.build / "examples/finetune_minilm"], check=True
        )
        print_row(
            "a stripped program that imports ONNX and trains",
            "10 MB",
            f"{Path(scratch, 'program').stat().st_size / 1e6:.1f} MB",
        )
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
    figure, columns = pyplot.subplots(
        1, len(panels), figsize=(3.6 * len(panels), 3.6), layout="constrained", squeeze=False
    )
    for axes, (title, bars) in zip(columns[0], panels.items(), strict=True):
        medians = [statistics.median(each) for each in bars.values()]
        drawn = axes.barh(list(bars), medians, color="#3b7dd8", height=0.6)
        axes.bar_label(drawn, fmt="%.2fx", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlim=(0, 1.2 * max(medians)), xticks=[1], xticklabels=["peer"])
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    from training_workloads import TRAINING
    from workloads import OTHERS, WORKLOADS

    known = [*WORKLOADS, *OTHERS, *TRAINING, "ranks", "start-up", "costs"]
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
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--chart", type=Path, help="draw the ratios at the last count of threads, as in docs/reference/speed.svg"
    )
    given = parser.parse_args()
    chosen = given.workloads or known

    panels = {}
    for title, group in (("Inference, against ONNX Runtime", WORKLOADS), ("Other families", OTHERS)):
        if names := [name for name in chosen if name in group]:
            panels[title] = inference_table(given, names, group is WORKLOADS)
    if names := [name for name in chosen if name in TRAINING]:
        panels["Training, against the best peer"] = training_table(given, names)
    if "ranks" in chosen:
        parallel_table(given)
    if "start-up" in chosen:
        start_up_table(given)
    if "costs" in chosen:
        costs_table(given)
    if given.chart and panels:
        draw(panels, given.chart)
    print(
        "\n"
        + ", ".join(
            f"{package} {version(package)}" for package in ("onnxruntime", "openvino", "torch", "jax")
        )
    )


if __name__ == "__main__":
    main()
