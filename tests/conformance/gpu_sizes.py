"""What the GPU tests share. DRAFTSMITH_DRY_RUN=1 runs them on the CPU at tiny sizes, to try the tests themselves."""

import os

import pytest
import torch
from targets import GEMMA4, YARN_ROPE, gemma4_ropes, partial_rope, target_config

DRY_RUN = os.environ.get("DRAFTSMITH_DRY_RUN") == "1"
DEVICE = "cpu" if DRY_RUN else "cuda"
gpu_or_dry_run = pytest.mark.skipif(not DRY_RUN and not torch.cuda.is_available(), reason="needs a GPU")

QWEN3_6_27B = {
    "vocabulary": 248320,
    "hidden": 5120,
    "intermediate": 17408,
    "layers": 64,
    "heads": (24, 4, 256),
    "linear_heads": (16, 48, 128),
    "rope": partial_rope(1e7, 0.25, [11, 11, 10]),
    "max_position_embeddings": 262144,
}
QWEN3_6_35B_A3B = QWEN3_6_27B | {
    "hidden": 2048,
    "intermediate": 512,
    "layers": 40,
    "heads": (16, 2, 256),
    "linear_heads": (16, 32, 128),
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "shared_expert_intermediate_size": 512,
}
GEMMA4_31B = GEMMA4 | {
    "hidden": 5376,
    "intermediate": 21504,
    "heads": (32, 16, 256),
    "rope": gemma4_ropes(1e4, 1e6),
    "num_global_key_value_heads": 4,
    "sliding_window": 1024,
}
GEMMA4_26B_A4B = GEMMA4_31B | {
    "hidden": 2816,
    "intermediate": 2112,
    "heads": (16, 8, 256),
    "num_global_key_value_heads": 2,
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
}
GPT_OSS_20B = {
    "hidden": 2880,
    "intermediate": 2880,
    "heads": (64, 8, 64),
    "num_local_experts": 32,
    "max_position_embeddings": 131072,
    "rope": YARN_ROPE
    | {"rope_theta": 1.5e5, "factor": 32.0, "original_max_position_embeddings": 4096, "truncate": False},
}
MISTRAL_SMALL = {
    "hidden": 5120,
    "intermediate": 32768,
    "heads": (32, 8, 128),
    "rope": {"rope_type": "default", "rope_theta": 1e9},
}
OTHER_FAMILIES = {
    "gemma-4-31b": ("gemma4_text", GEMMA4_31B),
    "gemma-4-26b-a4b": ("gemma4_text", GEMMA4_26B_A4B),
    "gpt-oss-20b": ("gpt_oss", GPT_OSS_20B),
    "mistral-small": ("mistral", MISTRAL_SMALL),
}
TINY = {
    "vocabulary": 1024,
    "hidden": 64,
    "intermediate": 96,
    "heads": (2, 1, 32),
    "linear_heads": (1, 3, 16),
    "rope": partial_rope(1e7, 0.25, [2, 1, 1]),
}


def like_the_27b(**changes):
    return target_config("qwen3_5_text", **QWEN3_6_27B | changes | (TINY if DRY_RUN else {}))


def like_another_family(name, **changes):
    model_type, sizes = OTHER_FAMILIES[name]
    return target_config(model_type, **sizes | changes | ({"hidden": 64, "intermediate": 96} if DRY_RUN else {}))


def like_the_35b_a3b(**changes):
    return target_config("qwen3_5_moe_text", **QWEN3_6_35B_A3B | changes | (TINY if DRY_RUN else {}))
