"""Targets that transformers builds, saves and runs."""

import json
import shutil

import torch
from safetensors.torch import load, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from weights import cast_parameters, randomise, relative_error

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e4,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
GRANITE_CONSTANTS = {
    "embedding_multiplier": 3,
    "attention_multiplier": 0.15,
    "residual_multiplier": 0.7,
    "logits_scaling": 6,
}
GEMMA4 = {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
YARN_ROPE = {"rope_type": "yarn", "rope_theta": 2e4, "factor": 4.0, "original_max_position_embeddings": 512}


def plain_rope(theta):
    return {"rope_type": "default", "rope_theta": theta}


def gemma4_ropes(sliding_theta, full_theta):
    full = {"rope_type": "proportional", "rope_theta": full_theta, "partial_rotary_factor": 0.25}
    return {"sliding_attention": plain_rope(sliding_theta), "full_attention": full}


def partial_rope(theta, factor, sections):
    return plain_rope(theta) | {"partial_rotary_factor": factor, "mrope_section": sections, "mrope_interleaved": True}


def target_config(model_type, *, vocabulary, hidden, intermediate, layers, heads, rope, linear_heads=None, **others):
    """`heads` is (query heads, KV heads, head dim); `linear_heads` is (key heads, value heads, head dim)."""
    if linear_heads:
        others |= {
            "linear_num_key_heads": linear_heads[0],
            "linear_num_value_heads": linear_heads[1],
            "linear_key_head_dim": linear_heads[2],
            "linear_value_head_dim": linear_heads[2],
            "partial_rotary_factor": rope["partial_rotary_factor"],
        }
    # Published Qwen2 configs omit the head dimension, which is derived from the other sizes.
    if model_type != "qwen2" or heads[0] * heads[2] != hidden:
        others["head_dim"] = heads[2]
    if model_type == "qwen3_5_moe_text":
        others["moe_intermediate_size"] = intermediate
    else:
        others["intermediate_size"] = intermediate
    return AutoConfig.for_model(
        model_type,
        vocab_size=vocabulary,
        hidden_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads[0],
        num_key_value_heads=heads[1],
        rope_parameters=dict(rope),
        **{"max_position_embeddings": 2048} | others,
    )


def save_random_target(folder, config, *, seed=0, original_format=False, device="cpu"):
    """The original format has one tensor for each of Qwen's experts, and the hub's names for Granite's."""
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config)
    randomise(model, seed=seed, unit_offset_norms=config.model_type.startswith("qwen3_5"))
    save_target(folder, model, original_format)


def save_target(folder, model, original_format=False):
    cast_parameters(model, torch.bfloat16).save_pretrained(folder, save_original_format=original_format)
    (folder / "generation_config.json").unlink()


def store_experts_in_mxfp4(folder, out):
    """Writes a gpt-oss with random MXFP4 experts to `out`, and gives `folder` what transformers decodes from them."""
    shutil.copytree(folder, out)
    decoded = load((folder / "model.safetensors").read_bytes())
    packed, generator = dict(decoded), torch.Generator().manual_seed(0)
    for name in [name for name in decoded if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = packed.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), generator=generator, dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], generator=generator, dtype=torch.uint8)
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        decoded[name] = convert_moe_packed_tensors(blocks, scales).cpu()
    save_file(decoded, folder / "model.safetensors")
    save_file(packed, out / "model.safetensors")
    config = json.loads((out / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}}))


def use_old_rope_keys(folder):
    """Rewrites config.json with `rope_theta` and `rope_scaling`, as transformers 4 saved it."""
    path = folder / "config.json"
    config = json.loads(path.read_text())
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    if scaling["rope_type"] == "yarn":
        scaling["type"] = scaling.pop("rope_type")  # The spelling of Qwen2.5's model cards.
    config["rope_scaling"] = None if scaling.get("rope_type") == "default" else scaling
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def load_target(folder, device="cpu"):
    """The frozen text model in FP32. References come from the saved files, which also tests the file reader."""
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    # Gemma's sqrt(hidden) is rounded to the type that the model was loaded in.
    if hasattr(embedding := model.get_input_embeddings(), "scalar_embed_scale"):
        embedding.embed_scale = torch.tensor(embedding.scalar_embed_scale)
    return cast_parameters(model.to(device), torch.float32).requires_grad_(False)


@torch.no_grad()
def _tapped_states(target, input_ids, taps):
    states = target.model(input_ids=input_ids.to(target.device), use_cache=False, output_hidden_states=True)
    return torch.cat([states.hidden_states[tap + 1] for tap in taps], dim=-1)


def tapped_features(target, batch, taps):
    """[N, taps * H]. Each document runs alone, so nothing can leak between them."""
    return torch.cat([_tapped_states(target, batch.tokens[None, a:b], taps)[0] for a, b in batch.documents()])


def tapped_features_padded(target, batch, taps):
    """`tapped_features` in one right-padded batch, for many short documents. No token attends to the padding."""
    documents = [batch.tokens[a:b] for a, b in batch.documents()]
    states = _tapped_states(target, torch.nn.utils.rnn.pad_sequence(documents, batch_first=True), taps)
    return torch.cat([rows[: len(document)] for rows, document in zip(states, documents, strict=True)])


def has_experts(folder):
    config = AutoConfig.from_pretrained(folder).get_text_config()
    return bool(getattr(config, "num_experts", None) or getattr(config, "num_local_experts", None))


def errors_by_tap(features, reference, tap_count, tokens_alike=False, median=False):
    """`tokens_alike` first divides each token's hidden state by its L2 norm in the reference.

    `median` gives the median token's error. In a mixture of experts, any rounding sends a few tokens to other experts.
    """
    errors = []
    for value, exact in zip(features.chunk(tap_count, dim=1), reference.chunk(tap_count, dim=1), strict=True):
        lengths = exact.norm(dim=1, keepdim=True) if tokens_alike else 1
        if median:
            errors.append(((value.to(exact) - exact).norm(dim=1) / exact.norm(dim=1)).median().item())
        else:
            errors.append(relative_error(value / lengths, exact / lengths))
    return errors


def reference_features(folder, batch, taps, device="cpu", tokens_alike=False):
    """The FP32 features, and PyTorch's own BF16 error at each tap."""
    target = load_target(folder, device)
    features = tapped_features(target, batch, taps)
    rounded = tapped_features(cast_parameters(target, torch.bfloat16), batch, taps)
    return features, errors_by_tap(rounded, features, len(taps), tokens_alike, has_experts(folder))
