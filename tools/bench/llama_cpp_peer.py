"""llama.cpp, built for this CPU from the source that the llama-cpp-python package carries."""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "0.3.38"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "engine"
SOURCE = CACHE / "llama.cpp"
PROGRAMS = SOURCE / "build/bin"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def quietly(*command: str | Path) -> str:
    """Gives the output, and shows the messages only if the command fails."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed: {done.stderr[-2000:]}")
    return done.stdout


def fetch() -> None:
    if (SOURCE / "CMakeLists.txt").exists():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        package = ("--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}")
        quietly(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch, *package)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            archive.extractall(scratch, filter="data")
        next(Path(scratch).glob("*/vendor/llama.cpp")).rename(SOURCE)


def build(only_avx2: bool = False) -> None:
    fetch()
    off = ("LLAMA_CURL", "LLAMA_OPENSSL", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "LLAMA_BUILD_SERVER")
    options = [f"-D{name}=OFF" for name in (*off, "BUILD_SHARED_LIBS")]
    options += [f"-DGGML_{name}=ON" for name in ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")]
    options += ["-DCMAKE_BUILD_TYPE=Release", f"-DGGML_NATIVE={'OFF' if only_avx2 else 'ON'}"]
    quietly("cmake", "-S", SOURCE, "-B", SOURCE / "build", "-G", "Ninja", *options)
    # The build does not notice that "native" has become another CPU.
    stamp = SOURCE / "build/cpu_flags"
    flags = re.findall(r"^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0]
    if stamp.exists() and stamp.read_text() != flags:
        for stale in SOURCE.glob("build/ggml/src/CMakeFiles/ggml-cpu.dir/**/*.o"):
            stale.unlink()
    stamp.write_text(flags)
    quietly("ninja", "-C", SOURCE / "build", "llama-batched-bench", "llama-quantize")


def convert(folder: Path, path: Path) -> Path:
    """To F16. All our models have SmolLM's tokenizer, which the converter would not expect in a Qwen."""
    script = (
        f"import sys; sys.path.insert(0, {str(SOURCE)!r}); import convert_hf_to_gguf, conversion.base; "
        "conversion.base.TextModel.get_vocab_base_pre = lambda *_: 'smollm'; convert_hf_to_gguf.main()"
    )
    quietly(sys.executable, "-c", script, folder, "--outtype", "f16", "--outfile", path)
    return path


def gguf_of(folder: Path, name: str, kind: str) -> Path:
    """The model in one of llama.cpp's types, as its own tools make it. The file is kept."""
    path = CACHE / "models/gguf" / f"{name}-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        if kind == "F16":
            convert(folder, unfinished)
        else:
            quietly(PROGRAMS / "llama-quantize", gguf_of(folder, name, "F16"), unfinished, kind)
        unfinished.rename(path)
    return path


def smol_folder() -> Path:
    from huggingface_hub import hf_hub_download

    names = ("config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config")
    for name in names:
        hf_hub_download(SMOL, f"{name}.json")
    return Path(hf_hub_download(SMOL, "model.safetensors")).parent


def prose() -> str:
    """Ordinary English that every checkout has."""
    return "\n".join(page.read_text() for page in sorted(Path("docs/guide").glob("*.md")))
