"""The exports beside those of llama.cpp's and speculators' own converters."""

import json
import sys

import numpy
import pytest
import torch
from drafters import drafter_config, save_random_drafter
from programs import export
from safetensors.torch import load_file
from servers import LLAMA_CPP, convert_to_gguf, installed
from transformers import AutoConfig

# What the converter takes from the folder's name and card, and what llama.cpp takes from the target's file alone.
UNUSED_KEYS = {"general.name", "general.size_label", "general.basename", "general.tags", "GGUF.kv_count"}
UNUSED_KEYS |= {"tokenizer.chat_template", "tokenizer.ggml.add_space_prefix", "tokenizer.ggml.add_eos_token"}
SHAPE = {"taps": [1, 3], "intermediate": 40, "heads": (4, 2, 16), "block_size": 8}


def random_drafter(folder, target, **settings):
    save_random_drafter(folder, drafter_config(AutoConfig.from_pretrained(target), **SHAPE, **settings))
    return folder


def read_gguf(file):
    """By llama.cpp's reader: each key's types and value, and each tensor's type, shape and bytes."""
    sys.path.append(str(installed(LLAMA_CPP) / "gguf-py"))
    from gguf import GGUFReader

    reader = GGUFReader(file)
    keys = {name: (field.types, field.contents()) for name, field in reader.fields.items() if name not in UNUSED_KEYS}
    return keys, {tensor.name: (tensor.tensor_type, tensor.shape.tolist(), tensor.data) for tensor in reader.tensors}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("smollm2", {"layer_types": ["full"] * 2, "causal": True}),
        ("qwen3_5", {"layer_types": ["sliding", "full"], "window": 20, "causal": False}),
        ("smollm2", {"layer_types": ["full"] * 2, "causal": False, "selector": (32, 16)}),
    ],
    ids=["smollm2", "qwen3_5", "dflash2"],
)
def test_our_gguf_is_the_converters(model, settings, request, tmp_path, report):
    target = (
        request.getfixturevalue("smollm2") if model == "smollm2" else request.getfixturevalue("memorised") / "target"
    )
    export(random_drafter(tmp_path / "drafter", target, **settings), "hf", tmp_path / "hf", target=target)
    export(tmp_path / "drafter", "gguf", tmp_path / "ours.gguf", target=target)
    convert_to_gguf(tmp_path / "hf", tmp_path / "theirs.gguf", "--target-model-dir", target, "--outtype", "bf16")
    (our_keys, our_tensors), (keys, tensors) = read_gguf(tmp_path / "ours.gguf"), read_gguf(tmp_path / "theirs.gguf")

    # The converter leaves it out for a tokenizer that says nothing of it.
    keys.setdefault("tokenizer.ggml.add_bos_token", (our_keys["dflash.attention.causal"][0], False))
    report(f"{len(keys)} keys and {len(tensors)} tensors")
    assert [name for name in keys | our_keys if our_keys.get(name) != keys.get(name)] == []
    numpy.testing.assert_equal(our_tensors, tensors)


def test_speculators_loads_our_layout_as_it_does_its_own(smollm2, tmp_path):
    from speculators import SpeculatorModel
    from speculators.convert import convert_model

    drafter = random_drafter(tmp_path / "drafter", smollm2, layer_types=["sliding"] * 2, window=20, causal=True)
    export(drafter, "speculators", tmp_path / "ours", target=smollm2)
    convert_model(str(drafter), str(smollm2), "dflash", output_path=str(tmp_path / "theirs"))

    torch.testing.assert_close(
        *(load_file(tmp_path / n / "model.safetensors") for n in ("ours", "theirs")), rtol=0, atol=0
    )
    configs = []
    for name in ("ours", "theirs"):
        model = SpeculatorModel.from_pretrained(tmp_path / name)
        model.config.save_pretrained(tmp_path / "again" / name)
        configs.append(json.loads((tmp_path / "again" / name / "config.json").read_text()))
        # It has no effect beside layer_types.
        del configs[-1]["transformer_layer_config"]["max_window_layers"]
    assert configs[0] == configs[1]
