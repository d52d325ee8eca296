"""Every quantised format's weights equal what its makers' decoder gives, on files that their tools wrote."""

import itertools
import subprocess
import sys

import pytest
import torch
from batches import ragged_batch
from chat_target import read_conversations
from probe import probe
from programs import EXAMPLES, ROOT, SMALL_RUN, run
from quantisers import FORMATS
from safetensors.torch import load_file
from targets import errors_by_tap, plain_rope, save_random_target, target_config
from transformers import AutoTokenizer

SIZES = {
    "vocabulary": 1024,
    "hidden": 256,
    "intermediate": 384,
    "layers": 2,
    "heads": (4, 1, 64),
    "rope": plain_rope(1e6),
}
MODELS = {
    "dense": (target_config("qwen2", **SIZES), list(FORMATS)),
    # compressed-tensors leaves it to llm-compressor to take fused experts apart.
    "experts": (
        target_config("qwen3_moe", **SIZES, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=128),
        ["awq", "gptq", "auto-round", "modelopt-fp8", "modelopt-nvfp4"],
    ),
}


def quantise(source, out, formats):
    subprocess.run([sys.executable, ROOT / "tests" / "oracle" / "quantisers.py", source, out, *formats], check=True)


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    for model, (config, formats) in MODELS.items():
        save_random_target(folder / model / "source", config, original_format=True)
        # AutoRound's patches to the experts' classes break ModelOpt's, so the two run in separate processes.
        for _, names in itertools.groupby(formats, key=lambda name: name.startswith("modelopt")):
            quantise(folder / model / "source", folder / model, names)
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


def test_fp8_used_as_stored_is_nearer_than_fp8_rounded_twice(smollm2, tmp_path, report):
    """Each checkpoint's states in fp8-target, which also rounds the activations, against its own in FP32."""
    formats, taps = ["ct-fp8-channel", "ct-fp8-block", "ct-int4"], SMALL_RUN["taps"]
    quantise(smollm2, tmp_path, formats)
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    documents = tokenizer.apply_chat_template(read_conversations(EXAMPLES)[:4], return_dict=False)
    batch = ragged_batch([len(tokens) for tokens in documents], len(tokenizer))
    batch.tokens.copy_(torch.cat([torch.tensor(tokens) for tokens in documents]))
    errors = {}
    for name in formats:
        rounded, exact = (
            probe("taps", batch, tmp_path, target=tmp_path / name, taps=taps, device="cpu", precision=precision)
            for precision in ("fp8-target", "fp32")
        )
        errors[name] = errors_by_tap(rounded["features"], exact["features"], len(taps), median=True)
        report(f"{name}: median error of a token's state " + ", ".join(f"{error:.1%}" for error in errors[name]))
    assert all(once < min(twice) for once, *twice in zip(*errors.values(), strict=True))
