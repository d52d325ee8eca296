"""Remakes tests/fixtures/models: python tests/oracle/model_fixtures.py"""

import shutil
from pathlib import Path

import torch
from batches import ragged_batch
from drafters import drafter_config, reference_gradients, save_random_drafter
from hub_layout import save_random_hub_target
from safetensors.torch import save_file
from targets import (
    GEMMA4,
    GRANITE_CONSTANTS,
    LLAMA3_ROPE,
    YARN_ROPE,
    gemma4_ropes,
    load_target,
    partial_rope,
    plain_rope,
    reference_features,
    save_random_target,
    target_config,
    use_old_rope_keys,
)
from transformers.utils import logging

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "models"
DOCUMENT_LENGTHS = [37, 75, 2, 19, 1, 17]
SMALL = {"vocabulary": 96, "hidden": 32, "intermediate": 40, "layers": 4}
TIED = {"tie_word_embeddings": True}

# The norm epsilon is far above the usual values, so that a test fails if it is not read from the config.
TARGETS = {
    "llama": target_config("llama", **SMALL | {"vocabulary": 101}, heads=(2, 1, 16), rope=plain_rope(1e5), **TIED),
    "llama3_rope": target_config("llama", **SMALL, heads=(2, 2, 32), rope=LLAMA3_ROPE, rms_norm_eps=1e-3),
    "qwen2": target_config("qwen2", **SMALL, heads=(2, 1, 16), rope=plain_rope(1e6), **TIED),
    "qwen2_yarn": target_config("qwen2", **SMALL, heads=(2, 1, 32), rope=YARN_ROPE),
    "qwen3": target_config("qwen3", **SMALL, heads=(4, 2, 16), rope=plain_rope(5e3), rms_norm_eps=1e-3),
    "qwen3_5": target_config(
        "qwen3_5_text",
        vocabulary=1024,
        hidden=48,
        intermediate=56,
        layers=6,
        heads=(4, 2, 32),
        linear_heads=(2, 6, 16),
        rope=partial_rope(1e3, 0.25, [2, 1, 1]),
    ),
    "qwen3_5_text": target_config(
        "qwen3_5_text",
        **SMALL | {"layers": 5},
        heads=(3, 1, 32),
        linear_heads=(1, 2, 32),
        rope=partial_rope(1e4, 0.5, [3, 3, 2]),
        layer_types=["linear_attention", "full_attention", "linear_attention", "full_attention", "linear_attention"],
        rms_norm_eps=1e-3,
        **TIED,
    ),
}

QWEN3_MOE = SMALL | {
    "heads": (4, 2, 16),
    "rope": plain_rope(5e3),
    "moe_intermediate_size": 24,
    "num_experts_per_tok": 2,
}
# The first three are laid out as the published checkpoints are.
MIXTURES = {
    "qwen3_5_moe": target_config(
        "qwen3_5_moe_text",
        vocabulary=1024,
        hidden=48,
        intermediate=16,
        layers=5,
        heads=(2, 1, 32),
        linear_heads=(2, 8, 8),
        rope=partial_rope(1e3, 0.25, [2, 1, 1]),
        num_experts=6,
        num_experts_per_tok=2,
        shared_expert_intermediate_size=32,
    ),
    "qwen3_moe": target_config("qwen3_moe", **QWEN3_MOE, num_experts=5, norm_topk_prob=True, mlp_only_layers=[1]),
    # With a hidden size of twice the experts' size, their two matrices have the same shape.
    "granitemoe": target_config(
        "granitemoe",
        **SMALL | {"vocabulary": 101, "intermediate": 16},
        heads=(2, 1, 16),
        rope=plain_rope(1e5),
        num_local_experts=6,
        num_experts_per_tok=3,
        **GRANITE_CONSTANTS,
    ),
    "qwen3_moe_fused": target_config("qwen3_moe", **QWEN3_MOE, num_experts=4, decoder_sparse_step=2),
}

# The windows are shorter than the texts, and one of them is no multiple of any tile.
SLIDING = {
    "mistral": target_config("mistral", **SMALL, heads=(4, 2, 16), rope=plain_rope(1e4), sliding_window=11),
    "ministral": target_config(
        "ministral",
        **SMALL,
        heads=(2, 1, 32),
        rope=plain_rope(1e4) | {"rope_type": "linear", "factor": 3.0},
        sliding_window=32,
        layer_types=["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
    ),
}

SMALL_GEMMA4 = (
    SMALL
    | GEMMA4
    | {
        "intermediate": 48,
        "heads": (4, 2, 16),
        "rope": gemma4_ropes(1e2, 1e3),
        "global_head_dim": 32,
        "num_global_key_value_heads": 1,
        "sliding_window": 11,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "final_logit_softcapping": 4.0,
        "tie_word_embeddings": False,  # With a tied head, a random Gemma only repeats its last token.
        "rms_norm_eps": 1e-3,
    }
)
# The texts are longer than the windows, and than the length after which Ministral 3 scales its queries.
LATER_FAMILIES = {
    "gemma4": target_config("gemma4_text", **SMALL_GEMMA4),
    "gemma4_moe": target_config(
        "gemma4_text",
        **SMALL_GEMMA4 | {"attention_k_eq_v": False},
        enable_moe_block=True,
        num_experts=5,
        top_k_experts=2,
        moe_intermediate_size=16,
    ),
    # With experts as wide as the hidden size, as the real ones are, shapes cannot show a transposed matrix.
    "gpt_oss": target_config(
        "gpt_oss",
        **SMALL | {"intermediate": 32},
        heads=(4, 2, 16),
        rope=YARN_ROPE | {"truncate": False},
        sliding_window=11,
        num_local_experts=4,
        num_experts_per_tok=2,
    ),
    "ministral3": target_config(
        "ministral3",
        **SMALL,
        heads=(2, 1, 32),
        rope=YARN_ROPE
        | {"original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.3, "mscale": 1.0, "mscale_all_dim": 1.0},
        max_position_embeddings=64,
    ),
}

DRAFTERS = {
    "full": {"taps": [1, 3], "heads": (4, 2, 16), "block_size": 8, "layer_types": ["full"] * 2, "causal": False},
    # A window shorter than a bidirectional block also hides the block's own distant positions, on both sides.
    "sliding": {
        "taps": [1, 3],
        "heads": (2, 1, 32),
        "block_size": 16,
        "layer_types": ["sliding"] * 2,
        "window": 11,
        "causal": False,
    },
    "causal": {
        "taps": [0, 3, 4],
        "heads": (2, 2, 16),
        "block_size": 16,
        "layer_types": ["full"] * 2,
        "causal": True,
        "rms_norm_eps": 1e-3,
    },
    "mixed": {"taps": [2, 4], "heads": (3, 1, 16), "block_size": 8, "layer_types": ["sliding", "full"], "window": 20},
}


def make_target(name, config, seed):
    folder = FIXTURES / name
    if name in ("qwen3_5", "qwen3_5_moe"):
        save_random_hub_target(folder, config, shards=2, seed=seed)
    else:
        save_random_target(folder, config, seed=seed, original_format=name in ("qwen3_moe", "granitemoe"))
    if name == "llama3_rope":
        use_old_rope_keys(folder)

    batch = ragged_batch(DOCUMENT_LENGTHS, config.vocab_size, seed=seed)
    taps = {4: [0, 2], 5: [0, 1, 3], 6: [0, 3, 4]}[config.num_hidden_layers]
    features, errors = reference_features(folder, batch, taps)
    case = {"taps": torch.tensor(taps).int(), "features": features, "bf16_error": torch.tensor(errors)}
    if name in MIXTURES | LATER_FAMILIES:
        case["logits"] = load_target(folder)(batch.tokens[None, :4]).logits[0]
    save_file(batch.to_tensors() | case, folder / "case.safetensors")
    print(f"{name}: BF16 errors", *(f"{error:.4f}" for error in errors))


def make_drafter(name, settings, seed):
    folder, target = FIXTURES / "drafters" / name, TARGETS["qwen3_5"]
    save_random_drafter(folder, drafter_config(target, intermediate=40, **settings), seed=seed)

    batch = ragged_batch(DOCUMENT_LENGTHS, target.vocab_size - 1, seed=seed)
    exact, errors = reference_gradients(FIXTURES / "qwen3_5", folder, batch)
    case = {"loss": exact.loss}
    case |= {f"grad.{tensor}": gradient.contiguous() for tensor, gradient in exact.by_name.items()}
    case |= {f"bf16_error.{tensor}": torch.tensor([error]) for tensor, error in errors.items()}
    save_file(batch.to_tensors() | case, folder / "case.safetensors")
    print(f"drafters/{name}: loss {exact.loss.item():.4f}, BF16 errors up to {max(errors.values()):.4f}")


def main():
    logging.disable_progress_bar()
    shutil.rmtree(FIXTURES, ignore_errors=True)
    for seed, (name, config) in enumerate(TARGETS.items()):
        make_target(name, config, seed)
    for seed, (name, settings) in enumerate(DRAFTERS.items(), start=len(TARGETS)):
        make_drafter(name, settings, seed)
    for seed, (name, config) in enumerate(
        (MIXTURES | SLIDING | LATER_FAMILIES).items(), start=len(TARGETS) + len(DRAFTERS)
    ):
        make_target(name, config, seed)


if __name__ == "__main__":
    main()
