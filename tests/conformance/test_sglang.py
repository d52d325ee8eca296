"""SGLang drafts only on a GPU, so it is not started. The functions with which it reads a config run on the export."""

import ast
import collections.abc
import dataclasses
import numbers
import re
import shlex
import types

import pytest
from programs import ROOT, export
from safetensors import safe_open
from servers import SGLANG, installed
from transformers import AutoConfig

MODELS = ROOT / "tests" / "fixtures" / "models"
BIDIRECTIONAL, CAUSAL = "ENCODER_ONLY", "DECODER"


def source(path):
    return installed(SGLANG / "srt" / path).read_text()


@pytest.fixture(scope="module")
def loader():
    """The functions and constants of its DFlash modules, without their imports, which need its kernels."""
    names = {"Sequence": collections.abc.Sequence, "Integral": numbers.Integral, "dataclass": dataclasses.dataclass}
    names |= {"AttentionType": types.SimpleNamespace(ENCODER_ONLY=BIDIRECTIONAL, DECODER=CAUSAL), "__name__": __name__}
    for path in ("speculative/dflash_utils.py", "models/dflash.py"):
        for node in ast.parse(source(path)).body:
            text = ast.unparse(node)
            if text.startswith(("def ", "DEFAULT_DFLASH", "_DFLASH_ATTENTION", "@dataclass")):
                exec("from __future__ import annotations\n" + text, names)
    return types.SimpleNamespace(**names)


def exported(name, tmp_path):
    command = export(MODELS / "drafters" / name, "hf", tmp_path / "out", target=MODELS / "qwen3_5")["commands"][
        "SGLang"
    ]
    return shlex.split(command), AutoConfig.from_pretrained(tmp_path / "out")


# SGLang counts a window without the query's own position, and has -1 for none.
@pytest.mark.parametrize(
    ("name", "taps", "block_size", "layers"),
    [
        ("full", [1, 3], 8, [(-1, BIDIRECTIONAL)] * 2),
        ("sliding", [1, 3], 16, [(10, BIDIRECTIONAL)] * 2),
        ("causal", [0, 3, 4], 16, [(-1, CAUSAL)] * 2),
        ("mixed", [2, 4], 8, [(19, CAUSAL), (-1, BIDIRECTIONAL)]),
    ],
)
def test_it_reads_the_drafter_that_was_trained(loader, name, taps, block_size, layers, tmp_path):
    words, config = exported(name, tmp_path)
    parsed = loader.parse_dflash_draft_config(draft_hf_config=config)
    assert parsed.resolve_target_layer_ids(target_num_layers=6) == taps
    assert (parsed.block_size, parsed.mask_token_id) == (block_size, 1023)
    assert [loader._get_dflash_layer_attention_params(config, layer) for layer in range(2)] == layers
    assert words[-2:] == ["--speculative-num-draft-tokens", str(block_size)]


def test_it_reads_dflash2(loader, tmp_path):
    export(MODELS.parent / "learning", "hf", tmp_path / "out", target=MODELS / "qwen3_5")
    config = AutoConfig.from_pretrained(tmp_path / "out")
    parsed = loader.parse_dflash_draft_config(draft_hf_config=config)
    assert (parsed.conv_kernel_size, parsed.conv_group_size, parsed.selector_rank, parsed.selector_top_k) == (
        2,
        16,
        16,
        32,
    )
    model = source("models/dflash.py")
    assert f"class {config.architectures[0]}(" in model
    with safe_open(tmp_path / "out" / "model.safetensors", "pt") as weights:
        parts = {part for name in weights.keys() for part in name.split(".") if not part.isdigit()}  # noqa: SIM118
    new = {part for part in parts if re.search("conv|kernel|selector|codebook|projection", part)}
    assert len(new) == 8 and new <= set(re.findall(r"self\.(\w+) = ", model))


def test_it_has_our_flags_and_a_place_for_each_tensor(tmp_path):
    words, config = exported("full", tmp_path)
    fields = "".join(file.read_text() for file in (SGLANG / "srt" / "arg_groups" / "fields").glob("*.py"))
    flags = [word[2:].replace("-", "_") for word in words if word.startswith("--")]
    assert len(flags) == 4 and all(f"\n    {flag}: " in fields for flag in flags)

    # Its loader passes over a name that it does not know.
    model = source("models/dflash.py")
    assert f"class {config.architectures[0]}(" in model
    known = set(re.findall(r"self\.(\w+) = ", model)) | set(re.findall(r'\("(?:qkv|gate_up)_proj", "(\w+)"', model))
    with safe_open(tmp_path / "out" / "model.safetensors", "pt") as weights:
        modules = {part for name in weights.keys() for part in name.split(".")[:-1] if not part.isdigit()}  # noqa: SIM118
    assert len(modules) == 17 and modules <= known
