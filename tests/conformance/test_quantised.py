"""Every quantised format's weights equal what its makers' decoder gives, on files that their tools wrote."""

import subprocess
import sys

import pytest
import torch
from programs import ROOT, run
from quantisers import FORMATS
from safetensors.torch import load_file
from targets import plain_rope, save_random_target, target_config

SIZES = {"vocabulary": 1024, "hidden": 256, "intermediate": 384, "layers": 2, "heads": (4, 1, 64), "rope": plain_rope(1e6)}
MODELS = {
    "dense": (target_config("qwen2", **SIZES), list(FORMATS)),
    # compressed-tensors leaves it to llm-compressor to take fused experts apart.
    "experts": (
        target_config("qwen3_moe", **SIZES, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=128),
        ["awq", "gptq", "auto-round", "modelopt-fp8", "modelopt-nvfp4"],
    ),
}


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    for model, (config, formats) in MODELS.items():
        save_random_target(folder / model / "source", config, original_format=True)
        program = [sys.executable, ROOT / "tests" / "oracle" / "quantisers.py"]
        subprocess.run([*program, folder / model / "source", folder / model, *formats], check=True)
    return folder


@pytest.mark.parametrize("case", [f"{model}/{name}" for model, (_, formats) in MODELS.items() for name in formats])
def test_weights_equal_the_makers(case, quantised, tmp_path, report):
    run("model_probe", "weights", target=quantised / case, out=tmp_path / "ours.safetensors")
    ours, decoded = load_file(tmp_path / "ours.safetensors"), load_file(quantised / case / "decoded.safetensors")
    assert any(".experts." in name for name in decoded) == case.startswith("experts")
    worst = 0
    for name, expected in decoded.items():
        # Some decoders compute in BF16 or FP16, and round both a scale and its product.
        is_rounded = any(torch.equal(expected, expected.to(dtype).float()) for dtype in (torch.bfloat16, torch.half))
        actual = ours[name].view_as(expected)
        torch.testing.assert_close(actual, expected, rtol=2**-7 if is_rounded else 1e-6, atol=1e-7)
        worst = max(worst, ((actual - expected).norm() / expected.norm()).item())
    report(f"{len(decoded)} matrices, largest relative error {worst:.1e}")
