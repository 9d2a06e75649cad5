"""Prints the speed of language models beside llama.cpp's, and that of a LoRA step beside PEFT's."""

import argparse
import csv
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import llama_cpp_peer as peer
from rounds import spread_cell
from speed import print_header, print_row, print_setting, record_page, say
from tokenizers import Tokenizer

KINDS = ("F16", "Q8_0", "Q4_0", "Q4_K_M")
NEW_TOKENS = 64
LORA_BATCH, LORA_LENGTH, LORA_RANK, LORA_STEPS = 4, 128, 8, 5
# Both get SmolLM's vocabulary. The first has the other sizes of Llama 3.2 1B.
RANDOM_MODELS = {
    "random-1b": {
        "model_type": "llama",
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    },
    "random-experts": {
        "model_type": "qwen3_moe",
        "hidden_size": 1024,
        "moe_intermediate_size": 512,
        "num_hidden_layers": 4,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 64,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}


class Run(NamedTuple):
    prompt: float  # tokens a second
    decoding: float
    megabytes: float


def with_peak(*command: str | Path | int) -> tuple[str, float]:
    """A program's output, and its peak resident memory in MB, which counts mapped pages."""
    with tempfile.NamedTemporaryFile("r") as peak:
        output = peer.quietly("/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, command))
        return output, int(peak.read()) * 1024 / 1e6


def text_of(tokens: int, first: int = 0) -> str:
    tokenizer = Tokenizer.from_file(str(peer.smol_folder() / "tokenizer.json"))
    words = " ".join(word for word in peer.prose().split() if word.isascii() and word.isalpha())
    text: str = tokenizer.decode(tokenizer.encode(words).ids[first : first + tokens])
    assert len(tokenizer.encode(text).ids) == tokens
    return text


def run_ours(given: argparse.Namespace, model: Path, prompt: str) -> Run:
    options = ("--max-tokens", NEW_TOKENS + 1, "--ignore-eos", "--json", "--threads", given.threads)
    output, peak = with_peak(given.build / "enginectl", "generate", model, "--prompt", prompt, *options)
    figures = json.loads(output)
    return Run(figures["prompt_tokens_per_s"], figures["tokens_per_s"], peak)


def run_theirs(given: argparse.Namespace, model: Path, tokens: int, flash: str) -> Run:
    sizes = ("-c", tokens + NEW_TOKENS, "-npp", tokens, "-ntg", NEW_TOKENS, "-npl", 1)
    options = ("-t", given.threads, "-fa", flash, "--output-format", "jsonl")
    output, peak = with_peak(peer.PROGRAMS / "llama-batched-bench", "-m", model, *sizes, *options)
    figures = json.loads(output)
    return Run(figures["speed_pp"], figures["speed_tg"], peak)


def generation_table(given: argparse.Namespace, folder: Path, name: str, tokens: int) -> None:
    sides = ("ours", "llama.cpp", "ratio")
    columns = [f"{what}, {side}" for what in ("prompt", "decoding") for side in sides]
    print_header("file", "MB", *columns, "peak MB, ours", "peak MB, llama.cpp")
    prompt = text_of(tokens)
    for kind in given.kinds:
        model = peer.gguf_of(folder, name, kind)
        os.sync()  # so that a new file is not still being written
        rounds: list[tuple[Run, Run]] = []
        for _ in range(given.rounds):
            # Flash attention suits its prompts, and not always its decoding: each figure is the better one.
            prompts, decodings, peaks = zip(
                *(run_theirs(given, model, tokens, flash) for flash in ("on", "off")), strict=True
            )
            rounds.append((run_ours(given, model, prompt), Run(max(prompts), max(decodings), min(peaks))))
        cells = []
        for figure in range(3):
            medians = [statistics.median(pair[side][figure] for pair in rounds) for side in (0, 1)]
            cells += [f"{median:.{1 if median < 100 else 0}f}" for median in medians]
            cells.append(spread_cell([ours[figure] / theirs[figure] for ours, theirs in rounds]))
        print_row(kind, f"{model.stat().st_size / 1e6:.0f}", *cells[:-1])


def random_table(given: argparse.Namespace, name: str) -> None:
    folder = peer.CACHE / "models" / name
    if not (folder / "tokenizer.json").exists():
        import torch
        import transformers

        config = transformers.AutoConfig.for_model(vocab_size=49152, **RANDOM_MODELS[name])
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        for file in ("tokenizer_config.json", "tokenizer.json"):
            shutil.copy(peer.smol_folder() / file, folder)
    generation_table(given, folder, name, 441)


def peft_steps(data: Path, threads: int) -> None:
    """Runs in a process of its own, and prints the first loss and the seconds of a step."""
    import peft
    import torch
    import transformers

    torch.set_num_threads(threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(peer.smol_folder())
    texts = [json.loads(line)["text"] + tokenizer.eos_token for line in data.read_text().splitlines()]
    base = transformers.AutoModelForCausalLM.from_pretrained(peer.smol_folder(), dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=LORA_RANK, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW(
        [each for each in model.parameters() if each.requires_grad], 1e-4, fused=True
    )
    losses, seconds = [], []
    for ids in tokenizer(texts, return_tensors="pt").input_ids.split(LORA_BATCH):
        start = time.perf_counter()
        labels = ids[:, 1:].contiguous()
        loss = model(input_ids=ids[:, :-1], labels=labels, shift_labels=labels, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    print(losses[0], statistics.median(seconds[1:]))


def our_steps(
    given: argparse.Namespace, model: Path, data: Path, *options: str
) -> tuple[float, float, float]:
    log = data.with_name("log.csv")
    recipe = (
        "--lora-rank",
        LORA_RANK,
        "--lr",
        "1e-4",
        "--batch-size",
        LORA_BATCH,
        "--epochs",
        1,
        "--no-shuffle",
    )
    files = ("--data", data, "--save", data.with_name("adapter"), "--log", log)
    _, peak = with_peak(
        given.build / "enginectl", "finetune", model, *recipe, *files, "--threads", given.threads, *options
    )
    rows = list(csv.DictReader(log.read_text().splitlines()))
    steps = [float(b["seconds"]) - float(a["seconds"]) for a, b in zip(rows, rows[1:], strict=False)]
    return float(rows[0]["loss"]), statistics.median(steps), peak


def lora_table(given: argparse.Namespace) -> None:
    smol = peer.smol_folder()
    small = peer.gguf_of(smol, "smol", "Q4_0")
    variants = {"bfloat16 folder": (smol,), "Q4_0": (small,), "Q4_0, --recompute": (small, "--recompute")}
    print_header("our weights", "ms", "PEFT ms", "ratio", "peak MB", "PEFT peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data.jsonl")
        texts = [text_of(LORA_LENGTH, row * LORA_LENGTH) for row in range(LORA_BATCH * LORA_STEPS)]
        data.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        rounds: dict[str, list[tuple[float, ...]]] = {name: [] for name in variants}
        for _ in range(given.rounds):
            output, their_peak = with_peak(sys.executable, __file__, "--peft", data, given.threads)
            their_loss, their_seconds = map(float, output.split())
            for name, (model, *options) in variants.items():
                loss, seconds, peak = our_steps(given, Path(str(model)), data, *map(str, options))
                if abs(loss / their_loss - 1) > (1e-4 if model == smol else 0.1):
                    raise RuntimeError(f"{name}: the first loss is {loss}, and PEFT's {their_loss}")
                rounds[name].append((1000 * seconds, 1000 * their_seconds, peak, their_peak))
    for name, runs in rounds.items():
        medians = [f"{statistics.median(figure):.0f}" for figure in zip(*runs, strict=True)]
        print_row(name, *medians[:2], spread_cell([run[1] / run[0] for run in runs]), *medians[2:])


def main() -> None:
    sections: dict[str, tuple[str, Callable[[], None]]] = {
        "short": (
            "SmolLM2-135M-Instruct, a prompt of 441 tokens",
            lambda: generation_table(given, peer.smol_folder(), "smol", 441),
        ),
        "long": (
            "The same, a prompt of 4,000 tokens",
            lambda: generation_table(given, peer.smol_folder(), "smol", 4000),
        ),
        "large": (
            "A billion random weights, a prompt of 441 tokens",
            lambda: random_table(given, "random-1b"),
        ),
        "experts": (
            "Random weights with 8 of 128 experts for each token, a prompt of 441 tokens",
            lambda: random_table(given, "random-experts"),
        ),
        "lora": (
            f"A LoRA step of SmolLM2-135M-Instruct, {LORA_BATCH} rows of {LORA_LENGTH} tokens",
            lambda: lora_table(given),
        ),
    }
    parser = argparse.ArgumentParser(prog="tools/dev bench language", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("sections", nargs="*", choices=list(sections), help="default: all")
    parser.add_argument("--kinds", nargs="+", default=KINDS, help="llama.cpp's names of the files' types")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--avx2", action="store_true", help="hide newer instructions from all sides")
    parser.add_argument("--record", metavar="NAME", help="also write a page of this name")
    given = parser.parse_args()
    peer.build(given.avx2)
    if given.avx2:
        os.environ["LD_PRELOAD"] = str((given.build / "tools/libhide_avx512.so").resolve(strict=True))
    print_setting(
        given,
        f"llama.cpp of llama-cpp-python {peer.VERSION}, torch {version('torch')}, peft {version('peft')}",
    )
    say(f"- Threads: {given.threads}. Speeds are tokens a second, and {NEW_TOKENS} tokens are decoded.")
    for name in given.sections or sections:
        title, table = sections[name]
        say(f"\n## {title}")
        table()
    if given.record:
        record_page(given.record)


if __name__ == "__main__":
    peft_steps(Path(sys.argv[2]), int(sys.argv[3])) if sys.argv[1] == "--peft" else main()
