"""Checks MindIR models and checkpoints against MindSpore, in both directions."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeAlias
from unittest import mock

import mindspore as ms
import numpy as np
from mindir_networks import Case, cases
from mindspore import nn
from mindspore.train import serialization
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.generic]
Check = tuple[str, Callable[[Path], float]]

TOLERANCE = 1e-5
OBFUSCATION_SEED = "3423894230987"
# The first has an operator that the exporter refuses. The others have control flow over open sizes, on which
# MindSpore's runtime fails.
NOT_EXPORTED = ("3-d convolution", "lstm, any size", "encoder, any batch", "for, any size")


def error(ours: list[Array], theirs: list[Array]) -> float:
    """The largest relative L2 error, or infinity if a shape or dtype differs."""
    if [(a.shape, a.dtype) for a in ours] != [(b.shape, b.dtype) for b in theirs]:
        return float("inf")
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(ours, theirs, strict=True)]
    return float(np.max([np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-30) for a, b in pairs]))


def arrays_in(result: object) -> list[Array]:
    if isinstance(result, tuple | list):
        return [array for item in result for array in arrays_in(item)]
    return [ms.Tensor(result).asnumpy()]


def export(case: Case, folder: Path) -> tuple[nn.Cell, Path]:
    ms.set_seed(0)
    network = case.make().set_train(False)
    for weight in network.get_parameters():  # the first statistics and scales would hide a mix-up
        if weight.name.endswith(("gamma", "beta", "moving_mean", "moving_variance")):
            weight.set_data(ms.Tensor(np.random.uniform(0.5, 1.5, weight.shape), weight.dtype))
    declared = [
        ms.Tensor(shape=shape, dtype=x.dtype) if shape else x
        for shape, x in zip(case.shapes, case.runs[0], strict=False)
    ]
    ms.export(network, *(declared or case.runs[0]), file_name=str(folder / "model"), file_format="MINDIR")
    return network, next(folder.glob("*.mindir"))


class SquaredOutput(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, *inputs: ms.Tensor) -> ms.Tensor:
        result = self.network(*inputs)
        return (result[0] if isinstance(result, tuple) else result).square().mean()


class Checks:
    def __init__(self, build: Path) -> None:
        self.program = build / "enginectl"

    def enginectl(self, *arguments: str | Path) -> str:
        return subprocess.run([self.program, *arguments], capture_output=True, text=True, check=True).stdout

    def input_names(self, model: Path) -> list[str]:
        summary = self.enginectl("inspect", model).splitlines()
        return [line.split()[0] for line in summary[1 : summary.index("outputs")]]

    def write_inputs(self, model: Path, inputs: list[Array]) -> Path:
        path = model.with_name("inputs.npz")
        np.savez(path, **dict(zip(self.input_names(model), inputs, strict=False)))
        return path

    def results(self, command: str, model: Path, inputs: list[Array], *options: str) -> list[Array]:
        report = self.enginectl(
            command, model, "-i", self.write_inputs(model, inputs), "-o", model.parent, *options
        )
        return [np.load(line.split(" -> ")[1]) for line in report.splitlines()]

    def inference(self, case: Case, folder: Path) -> float:
        """As imported, and as obfuscated and saved."""
        network, model = export(case, folder)
        seed = ("--obf-random-seed", OBFUSCATION_SEED)
        self.enginectl("convert", model, folder / "obfuscated.safetensors", "--obf-ratio", "0.5", *seed)
        errors = []
        for run in case.runs:
            inputs = [x.asnumpy().copy() for x in run]  # a network may change its input in place
            theirs = arrays_in(network(*run))
            errors.append(error(self.results("run", model, inputs), theirs))
            errors.append(
                error(self.results("run", folder / "obfuscated.safetensors", inputs, *seed), theirs)
            )
        return float(np.max(errors))

    def gradients(self, case: Case, folder: Path) -> float:
        network, model = export(case, folder)
        weights, inputs = network.trainable_params(), arrays_in(case.runs[-1])
        ours = self.results("grad", model, inputs, "--wrt", *(weight.name for weight in weights))

        def first_output(*inputs: ms.Tensor) -> ms.Tensor:
            result = network(*inputs)
            return result[0] if isinstance(result, tuple) else result

        theirs = arrays_in(ms.grad(first_output, None, weights)(*case.runs[-1]))
        return error(*([np.concatenate([g.ravel() for g in gradients])] for gradients in (ours, theirs)))

    def exported(self, case: Case, folder: Path) -> float:
        """Our export of the imported model, run in MindSpore and imported again."""
        network, model = export(case, folder)
        self.enginectl("convert", model, ours := folder / "ours.mindir")
        loaded = nn.GraphCell(ms.load(str(ours)))
        errors = []
        for run in case.runs:
            inputs = [x.asnumpy().copy() for x in run]
            theirs = arrays_in(network(*map(ms.Tensor, inputs)))
            errors.append(error(arrays_in(loaded(*map(ms.Tensor, inputs))), theirs))
            errors.append(error(self.results("run", ours, inputs), theirs))
        return float(np.max(errors))

    def trained_export(self, case: Case, folder: Path) -> float:
        """MindSpore trains our export as it trains its own network, with a step for each run."""
        network, model = export(case, folder)
        self.enginectl("convert", model, folder / "ours.mindir")
        changes = []
        for cell in (nn.GraphCell(ms.load(str(folder / "ours.mindir"))), network):
            weights = sorted(cell.trainable_params(), key=lambda weight: weight.name)
            start = np.concatenate([weight.asnumpy().ravel() for weight in weights])
            step = nn.TrainOneStepCell(SquaredOutput(cell), nn.SGD(weights, 0.1)).set_train(False)
            for run in case.runs:
                step(*run)
            changes.append([np.concatenate([weight.asnumpy().ravel() for weight in weights]) - start])
        return error(*changes) if changes[1][0].any() else float("inf")

    def external_data(self, case: Case, folder: Path) -> float:
        with mock.patch.multiple(serialization, TOTAL_SAVE=1, PARAMETER_SPLIT_SIZE=1):
            result = self.inference(case, folder)
        return result if len(list(folder.glob("model_variables/data_*"))) > 1 else float("inf")

    def trained_checkpoint(self, case: Case, folder: Path) -> float:
        """A step of ours, loaded into MindSpore's network, against a step of MindSpore's."""
        network, model = export(case, folder)
        (x,) = case.runs[0]
        label = np.arange(len(x), dtype=np.int32)
        np.savez(folder / "data.npz", **{self.input_names(model)[0]: x.asnumpy()}, label=label)
        self.enginectl(
            *(
                "train",
                model,
                "--data",
                folder / "data.npz",
                "--save",
                folder / "trained.ckpt",
                "--epochs",
                "2",
            ),
            *(
                "--loss",
                "cross_entropy",
                "--optimizer",
                "momentum",
                "--lr",
                "0.1",
                "--batch-size",
                str(len(x)),
            ),
        )
        loss = nn.WithLossCell(network, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
        step = nn.TrainOneStepCell(loss, nn.Momentum(network.trainable_params(), 0.1, 0.9)).set_train(False)
        for _ in range(2):
            step(x, ms.Tensor(label))
        loaded = case.make().set_train(False)
        missing, _ = ms.load_param_into_net(
            loaded, ms.load_checkpoint(str(folder / "trained.ckpt"), crc_check=True)
        )
        return float("inf") if missing else error(arrays_in(loaded(x)), arrays_in(network(x)))

    def checkpoints(self, folder: Path, crc_check: bool) -> float:
        dtypes = ["bool", "float16", "float32", "float64"]
        dtypes += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
        arrays = {dtype: np.random.uniform(0, 100, (3, 400)).astype(dtype) for dtype in dtypes}
        arrays["scalar"] = np.array(2.5, np.float32)
        entries = [{"name": name, "data": ms.Tensor(array)} for name, array in arrays.items()]
        with mock.patch.object(serialization, "SLICE_SIZE", 1):  # in KiB
            ms.save_checkpoint(
                entries, str(folder / "theirs.ckpt"), append_dict={"note": "text"}, crc_check=crc_check
            )
        self.enginectl("convert", folder / "theirs.ckpt", folder / "read.npz")
        self.enginectl("convert", folder / "read.npz", folder / "ours.ckpt")
        read = np.load(folder / "read.npz")
        written = ms.load_checkpoint(str(folder / "ours.ckpt"), crc_check=crc_check)
        ours = [read[name] for name in arrays] + [written[name].asnumpy() for name in arrays]
        return error(ours, [*arrays.values()] * 2)

    def all(self) -> Iterator[Check]:
        by_name = {case.name: case for case in cases()}
        for name, case in by_name.items():
            yield name, partial(self.inference, case)
        for name in ("resnet", "unet", "deep gru", "encoder", "if and else", "for, any size", "switch_layer"):
            yield f"gradients of {name}", partial(self.gradients, by_name[name])
        for name, case in by_name.items():
            if name not in NOT_EXPORTED:
                yield f"our export of {name}", partial(self.exported, case)
        # MindSpore 2.10 differentiates no Conv2D that it has loaded, from its own files either.
        for name in ("encoder", "gru", "if and else", "while", "switch_layer in a loop"):
            yield f"training our export of {name}", partial(self.trained_export, by_name[name])
        yield "weights in files of their own", partial(self.external_data, by_name["resnet"])
        yield "training, saved as .ckpt", partial(self.trained_checkpoint, by_name["resnet"])
        yield ".ckpt in slices", partial(self.checkpoints, crc_check=False)
        yield ".ckpt with a checksum", partial(self.checkpoints, crc_check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev reference mindir", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("words", nargs="*", help="run only the checks whose names have one of these")
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)

    outcomes = []
    for name, check in Checks(arguments.build).all():
        if arguments.words and not any(word in name for word in arguments.words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                difference, note = check(Path(folder)), ""
            except subprocess.CalledProcessError as failure:
                difference, note = float("inf"), f": {(failure.stderr or failure.stdout).strip()}"
            except (RuntimeError, TypeError, ValueError) as failure:  # MindSpore's
                difference, note = float("inf"), f": {str(failure).strip().splitlines()[0]}"
        outcomes.append(difference <= TOLERANCE)
        print(f"{'ok  ' if outcomes[-1] else 'FAIL'} {difference:7.1e}  {name}{note}", flush=True)
    print(f"MindSpore {ms.__version__}: {outcomes.count(True)} passed, {outcomes.count(False)} failed")
    raise SystemExit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
