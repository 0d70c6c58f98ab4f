"""Fetch a model once, and keep it as a 4-bit GGUF file."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError

from benchmarks.local.convert import write_gguf
from benchmarks.local.server import LocalModelError, find_program

_CHATML = Path(__file__).with_name("chatml-tools.jinja")
_GRANITE = Path(__file__).with_name("granite-tools.jinja")


class Model(NamedTuple):
    publisher: str
    template: Path
    reasons: bool
    # One type for every tensor, since llama.cpp has fast AVX2 code for these and not for the usual mix.
    # Q4_K needs a model whose width is a multiple of 256.
    quantisation: str


# All are published under Apache 2.0.
MODELS = {
    "SmolLM3-3B": Model("HuggingFaceTB", _CHATML, reasons=True, quantisation="Q4_K"),
    "SmolLM2-1.7B-Instruct": Model("HuggingFaceTB", _CHATML, reasons=False, quantisation="Q4_K"),
    "SmolLM2-135M-Instruct": Model("HuggingFaceTB", _CHATML, reasons=False, quantisation="Q4_0"),
    "granite-3.3-2b-instruct": Model("ibm-granite", _GRANITE, reasons=False, quantisation="Q4_0"),
}


def fetch(model: str, cache: Path, llama_server: Path) -> Path:
    quantisation = MODELS[model].quantisation
    target = cache / f"{model}-{quantisation}.gguf"
    if target.exists():
        return target
    quantize = find_program("llama-quantize", beside=llama_server)
    repository = f"{MODELS[model].publisher}/{model}"
    print(f"Fetching {repository} and converting it to {target}. This happens once.", file=sys.stderr)
    try:
        snapshot = snapshot_download(repository, allow_patterns=["*.safetensors", "config.json", "token*.json"])
    except (HfHubHTTPError, OSError) as error:
        raise LocalModelError(f"Could not download {repository}: {error}") from error
    cache.mkdir(parents=True, exist_ok=True)
    # Only a finished file gets the cached name, so an interrupted conversion is simply done again.
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        full, small = Path(scratch, "bf16.gguf"), Path(scratch, target.name)
        write_gguf(Path(snapshot), full)
        command = [str(quantize), "--pure", str(full), str(small), quantisation]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise LocalModelError(f"llama-quantize failed:\n{done.stderr[-2000:]}")
        small.replace(target)
    return target
