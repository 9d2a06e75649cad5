"""Checks tokenizers and chat formats against Hugging Face's, and GGUF's against llama.cpp's cases."""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import llama_cpp_peer as peer
import tokenizers
import transformers
from comparison import Report, build_folder, enginectl
from huggingface_hub import hf_hub_download
from language_reference import random_model
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

PUBLISHED = [
    *(
        peer.SMOL,
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
    ),
    *(f"google-bert/bert-base-{kind}" for kind in ("uncased", "cased", "multilingual-cased")),
]
GGUF_VOCABULARIES = ("gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "starcoder", "refact", "bert-bge")
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def gguf_vocabulary(name: str) -> Path:
    return peer.SOURCE / f"models/ggml-vocab-{name}.gguf"


def from_gguf(name: str) -> Tokenizer:
    """A BPE with that file's tokens, whose steps the caller sets."""
    fields = gguf.GGUFReader(gguf_vocabulary(name)).fields
    tokens, types = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type"))
    ids = {token: number for number, token in enumerate(tokens)}
    if "tokenizer.ggml.merges" in fields:
        merges = [tuple(merge.split(" ")) for merge in fields["tokenizer.ggml.merges"].contents()]
        tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=name == "llama-bpe"))
    else:
        merges = [
            (t[:cut], t[cut:])
            for t in tokens
            for cut in range(1, len(t))
            if t[:cut] in ids and t[cut:] in ids
        ]
        tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens([token for token, kind in zip(tokens, types, strict=True) if kind in (2, 3)])
    return tokenizer


def assembled() -> Iterator[tuple[str, Tokenizer]]:
    """The pipelines of the families whose own files need an account, and the rarer steps."""
    for name, digits in (("llama-bpe", "{1,3}"), ("qwen2", "")):
        tokenizer = from_gguf(name)
        split = pre_tokenizers.Split(Regex(WORDS % digits), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [split, pre_tokenizers.ByteLevel(False, use_regex=False)]
        )
        tokenizer.normalizer = normalizers.NFC() if name == "qwen2" else None
        yield name, tokenizer
    tokenizer = from_gguf("llama-spm")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    yield "llama 2", tokenizer
    tokenizer.normalizer = None
    for scheme, cuts in (("first", False), ("always", True)):
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=cuts)
        yield f"metaspace, {scheme}", tokenizer
    tokenizer.add_tokens(
        [AddedToken("the", single_word=True), AddedToken("<x>", lstrip=True, rstrip=True), "É a"]
    )
    steps = (normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase(), normalizers.Strip())
    tokenizer.normalizer = normalizers.Sequence(list(steps))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), pre_tokenizers.Digits()])
    yield "added tokens and other steps", tokenizer
    tokenizer.normalizer = normalizers.NFKC()
    for behavior in ("removed", "merged_with_previous", "merged_with_next", "contiguous"):
        splits = [
            pre_tokenizers.Punctuation(behavior),
            pre_tokenizers.Split(Regex("[a-f]"), behavior, invert=True),
        ]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
        yield f"splits, {behavior}", tokenizer


def every_character() -> list[str]:
    """Each between letters, digits and marks, so that its class shows."""
    codes = [*range(0xD800), *range(0xE000, 0x32400), *range(0xE0000, 0xE0200), 0xF0000, sys.maxunicode]
    return [f"a{chr(code)}'s 1{chr(code)}234, e\u0301{chr(code)}\u0323\n" for code in codes]


def mixture(tokenizer: Tokenizer) -> str:
    pieces = [token.content for token in tokenizer.get_added_tokens_decoder().values()][:40]
    pieces += [
        *" \t\n\r\u00a0\u3000\u180e\u0085'.,<>|",
        "  ",
        "\r\n",
        "'S",
        "'ll",
        "123",
        "٣",
        "İ",
        "ΑΣ",
        "ſ",
        "한",
        "\u1100\u1161",
    ]
    pieces += ["👩‍👩‍👧", "日本語", "ﬁ", "e\u0301", "\u0323\u0307", "É", *peer.prose().split()[:60]]
    return "".join(random.Random(1).choices(pieces, k=60_000))


def our_ids(build: Path, tokenizer: Path, text: str) -> list[int]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        ids: list[int] = json.loads(enginectl(build, "tokenize", tokenizer, "--text-file", file.name))
    return ids


def check_tokenizer(report: Report, build: Path, name: str, tokenizer: Tokenizer, path: Path) -> None:
    tokenizer.no_truncation()
    tokenizer.no_padding()
    texts = {
        "prose": peer.prose(),
        "a mixture": mixture(tokenizer),
        "no text": "",
        "every character": "".join(every_character()),
    }
    for kind, text in texts.items():
        report.add(f"{name}: {kind}", our_ids(build, path, text) != tokenizer.encode(text).ids, 0)


def check_gguf_cases(report: Report, build: Path, name: str) -> None:
    path = gguf_vocabulary(name)
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [[int(each) for each in line.split()] for line in Path(f"{path}.out").read_text().splitlines()]
    ends = our_ids(build, path, "")
    wrong = [
        our_ids(build, path, text) != ends[:1] + ids + ends[1:]
        for text, ids in zip(texts, expected, strict=True)
    ]
    report.add(f"llama.cpp's {len(texts)} cases for {name}", sum(wrong), 0)


def check_templates(report: Report, build: Path, folder: Path) -> None:
    """Each that llama.cpp has collected must be refused, or give the tokens of its own text."""
    random_model(folder, transformers.LlamaConfig, max_position_embeddings=4096)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    refused = 0
    for path in sorted((peer.SOURCE / "models/templates").glob("*.jinja")):
        (folder / "chat_template.jinja").write_text(template := path.read_text())
        for system in ([], [" Be brief. "]):
            options = (
                "--chat",
                "--prompt",
                " Why? \n",
                "--max-tokens",
                "0",
                "--json",
                *(f"--system={text}" for text in system),
            )
            done = subprocess.run(
                [build / "enginectl", "generate", folder, *options], capture_output=True, check=False
            )
            if b"chat template is not" in done.stderr:
                refused += 1
                break
            messages = [
                *({"role": "system", "content": text} for text in system),
                {"role": "user", "content": " Why? \n"},
            ]
            try:
                text = tokenizer.apply_chat_template(
                    messages, chat_template=template, add_generation_prompt=True, tokenize=False
                )
                report.add(
                    f"{path.stem}, {len(messages)} messages",
                    json.loads(done.stdout)["prompt_ids"] != tokenizer.encode(text),
                    0,
                )
            except Exception as error:  # a template may raise anything
                report.fail(path.stem, error)
    print(f"{refused} templates of other families are refused")


def main() -> None:
    build = build_folder("tokenizers", __doc__)
    peer.fetch()
    print(f"tokenizers {tokenizers.__version__}")
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        check_templates(report, build, Path(scratch))
        for name in GGUF_VOCABULARIES:
            check_gguf_cases(report, build, name)
        for name in PUBLISHED:
            path = Path(hf_hub_download(name, "tokenizer.json"))
            check_tokenizer(report, build, name, Tokenizer.from_file(str(path)), path)
        for name, tokenizer in assembled():
            tokenizer.save(str(path := Path(scratch, "assembled.json")))
            check_tokenizer(report, build, name, Tokenizer.from_file(str(path)), path)
    report.finish()


if __name__ == "__main__":
    main()
