"""Remakes tests/fixtures/quantised: python tests/oracle/quantised_fixtures.py"""

import shutil
import tempfile
from pathlib import Path

from quantisers import FORMATS, quantise
from safetensors.torch import load_file, save_file
from targets import plain_rope, save_random_target, target_config

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "quantised"
CONFIG = target_config(
    "llama", vocabulary=8, hidden=64, intermediate=64, layers=1, heads=(2, 1, 32), rope=plain_rope(1e4)
)
KEPT_FILES = {"config.json", "hf_quant_config.json", "model.safetensors", "decoded.safetensors"}


def make(name, source):
    folder = FIXTURES / name
    quantise(name, source, folder)
    for file in folder.iterdir():
        if file.name not in KEPT_FILES:
            file.unlink()
    # One matrix that is not square keeps the fixtures small. The conformance tests compare all of a larger model's.
    kept = "model.layers.0.self_attn.k_proj.weight"
    save_file({kept: load_file(folder / "decoded.safetensors")[kept].clone()}, folder / "decoded.safetensors")


def main():
    shutil.rmtree(FIXTURES, ignore_errors=True)
    with tempfile.TemporaryDirectory() as source:
        save_random_target(Path(source), CONFIG)
        for name in FORMATS:
            make(name, Path(source))


if __name__ == "__main__":
    main()
