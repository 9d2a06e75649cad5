"""Checks language models against transformers, GGUF files against gguf, and adapters against PEFT."""

import csv
import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import llama_cpp_peer as peer
import numpy as np
import peft
import torch
import transformers
from comparison import Report, enginectl, parse_arguments, relative_error

Model: TypeAlias = Any
BLOCK_TYPES = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K")
TEXT = peer.prose()[:2500]
CONTEXT = 300
LONGER = {"factor": 4.0, "original_max_position_embeddings": 128, "rope_theta": 5e4}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 96, "head_dim": 32}
FAMILIES: dict[str, tuple[str, dict[str, object]]] = {
    "llama 2": ("Llama", {"num_key_value_heads": 4}),
    "llama 3": (
        "Llama",
        {
            "rope_parameters": {
                "rope_type": "llama3",
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                **LONGER,
            }
        },
    ),
    "llama, biases": (
        "Llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "head_dim": 24},
    ),
    "llama, linear": (
        "Llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
    ),
    "mistral": ("Mistral", {"sliding_window": 37}),
    "mixtral": ("Mixtral", {"num_local_experts": 4}),
    "qwen 2": ("Qwen2", {"num_key_value_heads": 1}),
    "qwen 2, windows": ("Qwen2", {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 2}),
    "qwen 3": ("Qwen3", {"head_dim": 64, "rope_parameters": {"rope_type": "yarn", **LONGER}}),
    "qwen 3, experts": ("Qwen3Moe", {**EXPERTS, "norm_topk_prob": True}),
    "qwen 3, some experts": ("Qwen3Moe", {**EXPERTS, "mlp_only_layers": [1]}),
    "smollm 3": ("SmolLM3", {"pad_token_id": 0}),
}
# llama.cpp's converter leaves out the window, and whether the experts' weights are normalised.
NOT_CONVERTED = ("qwen 2, windows", "mistral", "qwen 3, some experts")


def random_model(
    folder: Path, config_class: type, dtype: torch.dtype = torch.float32, **settings: object
) -> Model:
    """Saves one in shards, with SmolLM's tokenizer, and gives it in float32."""
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4, "vocab_size": 49152}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    torch.manual_seed(1)
    config = config_class(**{**sizes, **heads, "bos_token_id": 1, "eos_token_id": 2, **settings})
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.data.normal_(float("norm" in name), 0.12)
    model.to(dtype).save_pretrained(folder, max_shard_size="13MB")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(peer.smol_folder() / name, folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


class Checks:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.build, self.scratch, self.report = build, scratch, Report()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(peer.smol_folder())
        self.text_file = scratch / "text.txt"
        self.text_file.write_text(TEXT)

    def json_of(self, *arguments: str | Path) -> dict[str, Any]:
        figures: dict[str, Any] = json.loads(enginectl(self.build, *arguments, "--json"))
        return figures

    def perplexity(self, model: Model) -> float:
        windows = [
            each
            for each in self.tokenizer(TEXT, return_tensors="pt").input_ids.split(CONTEXT, 1)
            if each.numel() > 1
        ]
        with torch.no_grad():
            total = sum(model(each, labels=each).loss.item() * (each.numel() - 1) for each in windows)
        return math.exp(total / sum(each.numel() - 1 for each in windows))

    def check_perplexity(
        self, name: str, path: Path, expected: float, tolerance: float, *options: str | Path
    ) -> None:
        figures = self.json_of(
            "perplexity", path, "--text-file", self.text_file, "--context", str(CONTEXT), *options
        )
        self.report.add(f"{name}: perplexity", abs(figures["perplexity"] / expected - 1), tolerance)

    def check_greedy(self, name: str, path: Path, model: Model, prompt: str, chat: bool = False) -> None:
        ours = self.json_of("generate", path, "--prompt", prompt, "--max-tokens", "48", *["--chat"] * chat)
        if chat:
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
            )
        given = self.tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**given, max_new_tokens=48, do_sample=False, pad_token_id=2)[0].tolist()
        text = self.tokenizer.decode(ids[given.input_ids.numel() :], skip_special_tokens=True)
        self.report.add(
            f"{name}: greedy tokens", (ours["prompt_ids"] + ours["ids"], ours["text"]) != (ids, text), 0
        )

    def blocks(self) -> None:
        """Any bytes are a block, as long as its half floats are finite."""
        random = np.random.default_rng(1)
        writer = gguf.GGUFWriter(path := self.scratch / "blocks.gguf", "test")
        writer.add_custom_alignment(64)
        expected = {}
        for name in ("F32", "F16", "BF16", *BLOCK_TYPES):
            kind = gguf.GGMLQuantizationType[name]
            length, size = gguf.GGML_QUANT_SIZES[kind]
            blocks = random.integers(0, 256, (3, 7, 512 // length, size), np.uint8)
            blocks[..., [1, 3 % size, -1]] &= 0xBF
            blocks[0, 0, :, :2] = 0
            writer.add_tensor(name, data := blocks.reshape(3, 7, -1), raw_dtype=kind)
            expected[name] = gguf.dequantize(data, kind)
        for write in (
            writer.write_header_to_file,
            writer.write_kv_data_to_file,
            writer.write_tensors_to_file,
        ):
            write()
        writer.close()
        enginectl(self.build, "convert", path, path.with_suffix(".npz"))
        for name, values in np.load(path.with_suffix(".npz")).items():
            self.report.add(
                f"GGUF's {name}", relative_error([values.astype(np.float32)], [expected[name]]), 2e-7
            )

    def dequantized(self, path: Path) -> Model:
        return transformers.AutoModelForCausalLM.from_pretrained(
            path.parent, gguf_file=path.name, dtype=torch.float32
        )

    def smol(self) -> None:
        folder = peer.smol_folder()
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.check_perplexity("SmolLM2", folder, self.perplexity(model), 1e-3)
        self.check_greedy(
            "SmolLM2, chat", folder, model, "Name three rivers of Europe, with an emoji each.", chat=True
        )
        self.check_greedy("SmolLM2, a long prompt", folder, model, TEXT)
        for kind in ("F16", "Q8_0", "Q4_0", "Q4_1", "Q5_1", "Q4_K_M", "Q5_K_M"):
            path = peer.gguf_of(folder, "smol", kind)
            self.check_perplexity(f"SmolLM2, {kind}", path, self.perplexity(self.dequantized(path)), 0.02)
        for to in ("int8", "int4"):
            enginectl(self.build, "quantize", folder, path := self.scratch / f"{to}.gguf", "--to", to)
            self.check_perplexity(f"SmolLM2, our {to}", path, self.perplexity(self.dequantized(path)), 0.02)

    def families(self) -> None:
        for number, (name, (prefix, settings)) in enumerate(FAMILIES.items()):
            folder = self.scratch / f"family{number}"
            dtype = (torch.float32, torch.bfloat16, torch.float16)[number % 3]
            model = random_model(folder, getattr(transformers, f"{prefix}Config"), dtype, **settings)
            expected = self.perplexity(model)
            self.check_perplexity(name, folder, expected, 1e-4)
            self.check_greedy(name, folder, model, TEXT[:1100])
            enginectl(self.build, "quantize", folder, ours := folder / "ours.gguf", "--to", "float16")
            self.check_perplexity(f"{name}, our GGUF", ours, expected, 0.01)
            if name in NOT_CONVERTED:
                continue
            theirs = peer.convert(folder, folder / "theirs.gguf")
            self.check_perplexity(f"{name}, llama.cpp's GGUF", theirs, expected, 0.01)
            first, second = (
                {each.name: each.data.astype(np.float32) for each in gguf.GGUFReader(path).tensors}
                for path in (ours, theirs)
            )
            self.report.add(
                f"{name}: the tensors of both",
                relative_error([first[key] for key in second], list(second.values())),
                1e-3,
            )
            peer.quietly(
                peer.PROGRAMS / "llama-batched-bench",
                "-m",
                ours,
                "-c",
                "64",
                "-npp",
                "8",
                "-ntg",
                "2",
                "-npl",
                "1",
            )

    def train_as_peft(self, model: Model, chats: list[list[dict[str, str]]], steps: int) -> list[float]:
        rows = []
        for chat in chats:
            ids: list[int] = []
            labels: list[int] = []
            for end in range(1, len(chat) + 1):
                asks = chat[end - 1]["role"] != "assistant"
                text = self.tokenizer.apply_chat_template(
                    chat[:end], add_generation_prompt=asks, tokenize=False
                )
                new = self.tokenizer.encode(text if asks else text.removesuffix("\n"))[len(ids) :]
                ids, labels = ids + new, labels + ([-100] * len(new) if asks else new)
            rows.append((torch.tensor(ids), torch.tensor(labels)))
        batch, targets = (
            torch.nn.utils.rnn.pad_sequence(list(column), True, fill)
            for column, fill in zip(zip(*rows, strict=True), (0, -100), strict=True)
        )
        optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-2)
        losses = []
        for _ in range(steps):
            (loss := model(input_ids=batch, labels=targets).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    def adapters(self) -> None:
        words = TEXT.split()
        turns = [
            {"role": ("user", "assistant")[i % 2], "content": " ".join(words[20 * i : 22 * i + 9])}
            for i in range(12)
        ]
        chats = [turns[:2], turns[2:8], turns[8:]]
        (data := self.scratch / "chats.jsonl").write_text(
            "".join(json.dumps({"messages": chat}) + "\n" for chat in chats)
        )
        for name in ("llama 3", "mistral", "qwen 3", "mixtral"):
            prefix, settings = FAMILIES[name]
            folder = self.scratch / f"adapted{prefix}"
            base = random_model(folder, getattr(transformers, f"{prefix}Config"), torch.float32, **settings)
            targets = ["q_proj", "k_proj", "o_proj", *["up_proj", "down_proj"] * (name != "mixtral")]
            patterns = {"rank_pattern": {"o_proj": 2}, "alpha_pattern": {"1.self_attn.q_proj": 3}}
            config = peft.LoraConfig(
                r=4, target_modules=targets, init_lora_weights=False, use_rslora=name == "mistral", **patterns
            )
            (model := peft.get_peft_model(base, config)).save_pretrained(theirs := folder / "theirs")
            expected = self.perplexity(model)
            self.check_perplexity(f"{name}, PEFT's adapter", folder, expected, 1e-4, "--adapter", theirs)
            enginectl(self.build, "quantize", folder, plain := folder / "plain.gguf", "--to", "float16")
            self.check_perplexity(f"{name}, the same on a GGUF", plain, expected, 0.01, "--adapter", theirs)
            enginectl(
                self.build,
                "quantize",
                plain,
                merged := folder / "merged.gguf",
                "--to",
                "float16",
                "--adapter",
                theirs,
            )
            self.check_perplexity(f"{name}, the same merged", merged, expected, 0.01)

            recipe = (
                "--data",
                data,
                "--lr",
                "1e-2",
                "--batch-size",
                "3",
                "--epochs",
                "4",
                "--adapter",
                theirs,
            )
            enginectl(
                self.build,
                "finetune",
                folder,
                *recipe,
                "--save",
                ours := folder / "ours",
                "--log",
                log := folder / "log.csv",
            )
            losses = [float(row["loss"]) for row in csv.DictReader(log.read_text().splitlines())]
            error = relative_error([np.array(losses)], [np.array(self.train_as_peft(model, chats, 4))])
            self.report.add(f"{name}: the losses of four steps", error, 1e-4)
            enginectl(self.build, "finetune", plain, *recipe, "--save", from_gguf := folder / "from_gguf")
            for adapter, path, tolerance in ((ours, folder, 1e-4), (from_gguf, plain, 0.01)):
                loaded = peft.PeftModel.from_pretrained(
                    transformers.AutoModelForCausalLM.from_pretrained(folder), adapter
                )
                self.check_perplexity(
                    f"{name}, {adapter.name} in PEFT",
                    path,
                    self.perplexity(loaded),
                    tolerance,
                    "--adapter",
                    adapter,
                )


def main() -> None:
    arguments = parse_arguments("language", __doc__, ["blocks", "smol", "families", "adapters"])
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    peer.build()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(arguments.build, Path(scratch))
        for name in arguments.names:
            getattr(checks, name)()
    checks.report.finish()


if __name__ == "__main__":
    main()
