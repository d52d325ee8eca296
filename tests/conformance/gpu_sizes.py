"""What the GPU tests share. DRAFTSMITH_DRY_RUN=1 runs them on the CPU at tiny sizes, to try the tests themselves."""

import os

import pytest
import torch
from targets import partial_rope, target_config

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


def like_the_35b_a3b(**changes):
    return target_config("qwen3_5_moe_text", **QWEN3_6_35B_A3B | changes | (TINY if DRY_RUN else {}))
