"""Every architecture and drafter layout, built afresh and larger than the fixtures."""

import pytest
from batches import ragged_batch
from drafters import drafter_config, save_random_drafter
from hub_layout import save_random_hub_target
from probe import GradientsCase, TapsCase, each_back_end
from targets import (
    GEMMA4,
    GRANITE_CONSTANTS,
    LLAMA3_ROPE,
    YARN_ROPE,
    gemma4_ropes,
    load_target,
    partial_rope,
    plain_rope,
    save_random_target,
    store_experts_in_mxfp4,
    target_config,
    use_old_rope_keys,
)
from transformers import Gemma4Config, Gemma4ForConditionalGeneration, Mistral3Config, Mistral3ForConditionalGeneration

DOCUMENT_LENGTHS = [129, 300, 1, 64, 3, 91]
SIZES = {"vocabulary": 1531, "hidden": 192, "intermediate": 328, "layers": 6}
TIED = {"tie_word_embeddings": True}
GEMMA4_SIZES = SIZES | GEMMA4 | {"heads": (4, 2, 256), "rope": gemma4_ropes(1e4, 1e6), "num_global_key_value_heads": 1}
GEMMA4_SIZES |= {"sliding_window": 70, "layer_types": ["sliding_attention", "full_attention"] * 3}

TARGETS = {
    "llama": target_config("llama", **SIZES, heads=(3, 1, 64), rope=plain_rope(1e5), **TIED),
    "llama3_rope": target_config("llama", **SIZES, heads=(4, 2, 64), rope=LLAMA3_ROPE),
    "qwen2": target_config("qwen2", **SIZES, heads=(3, 3, 64), rope=plain_rope(1e6)),
    "qwen2_yarn": target_config("qwen2", **SIZES, heads=(2, 1, 128), rope=YARN_ROPE, **TIED),
    "qwen3": target_config("qwen3", **SIZES, heads=(4, 2, 128), rope=plain_rope(1e6), **TIED),
    "mistral": target_config("mistral", **SIZES, heads=(4, 2, 64), rope=plain_rope(1e4), sliding_window=70),
    "ministral3": target_config(
        "ministral3",
        **SIZES,
        heads=(4, 2, 128),
        max_position_embeddings=256,
        rope=YARN_ROPE | {"original_max_position_embeddings": 64, "llama_4_scaling_beta": 0.1},
    ),
    "gemma4": target_config("gemma4_text", **GEMMA4_SIZES),
    "gemma4_unified": target_config("gemma4_unified_text", **GEMMA4_SIZES),
    "gemma4_moe": target_config(
        "gemma4_text", **GEMMA4_SIZES, enable_moe_block=True, num_experts=12, top_k_experts=4, moe_intermediate_size=72
    ),
    "gpt_oss": target_config(
        "gpt_oss",
        **SIZES | {"intermediate": 192},
        heads=(8, 1, 64),
        rope=YARN_ROPE | {"truncate": False},
        sliding_window=70,
        num_local_experts=6,
    ),
    "qwen3_5": target_config(
        "qwen3_5_text", **SIZES, heads=(6, 1, 256), linear_heads=(1, 3, 128), rope=partial_rope(1e7, 0.25, [11, 11, 10])
    ),
    "qwen3_5_text": target_config(
        "qwen3_5_text",
        **SIZES,
        heads=(4, 2, 64),
        linear_heads=(4, 4, 32),
        rope=partial_rope(1e4, 0.5, [6, 5, 5]),
        **TIED,
    ),
}
# Each mixture of experts is saved in both of its layouts.
EXPERTS = {"num_experts_per_tok": 4, "heads": (3, 1, 64)}
MIXTURES = {
    "qwen3_5_moe": target_config(
        "qwen3_5_moe_text",
        **SIZES | EXPERTS,
        linear_heads=(1, 3, 128),
        rope=partial_rope(1e7, 0.25, [3, 3, 2]),
        num_experts=12,
        shared_expert_intermediate_size=136,
    ),
    "qwen3_moe": target_config(
        "qwen3_moe",
        **SIZES | EXPERTS,
        rope=plain_rope(1e6),
        num_experts=20,
        moe_intermediate_size=72,
        norm_topk_prob=True,
    ),
    "granitemoe": target_config(
        "granitemoe", **SIZES | EXPERTS, rope=plain_rope(1e5), num_local_experts=9, **GRANITE_CONSTANTS, **TIED
    ),
}
TARGETS |= {f"{name}-{layout}": config for name, config in MIXTURES.items() for layout in ("fused", "original")}

DRAFTERS = {
    "full": ("llama", {"heads": (3, 1, 64), "block_size": 8, "layer_types": ["full"] * 2, "causal": False}),
    "sliding": (
        "qwen3",
        {"heads": (4, 4, 32), "block_size": 10, "layer_types": ["sliding"] * 2, "window": 70, "causal": False},
    ),
    "causal": (
        "qwen2",
        {"heads": (4, 2, 64), "block_size": 16, "layer_types": ["sliding"], "window": 9, "causal": True},
    ),
    "mixed": (
        "qwen3_5",
        {"heads": (4, 1, 128), "block_size": 16, "layer_types": ["sliding", "sliding", "full"], "window": 128},
    ),
}


def save_target(name, folder):
    if name in ("qwen3_5", "qwen3_5_moe-fused"):
        save_random_hub_target(folder, TARGETS[name], shards=3, seed=100)
    else:
        save_random_target(folder, TARGETS[name], seed=100, original_format=name.endswith("-original"))
    if name.startswith("qwen2"):  # The fixtures have the old keys for Llama instead.
        use_old_rope_keys(folder)
    return folder


@pytest.fixture(scope="module", params=TARGETS)
def taps_case(request, tmp_path_factory):
    target = save_target(request.param, tmp_path_factory.mktemp("target"))
    return TapsCase(target, ragged_batch(DOCUMENT_LENGTHS, SIZES["vocabulary"]), [0, 3, 4])


@pytest.fixture(scope="module", params=DRAFTERS)
def gradients_case(request, tmp_path_factory):
    name, settings = DRAFTERS[request.param]
    target, drafter = save_target(name, tmp_path_factory.mktemp("target")), tmp_path_factory.mktemp("drafter")
    save_random_drafter(drafter, drafter_config(TARGETS[name], taps=[1, 3, 4], intermediate=264, **settings), seed=101)
    return GradientsCase(target, drafter, ragged_batch(DOCUMENT_LENGTHS, SIZES["vocabulary"] - 1, anchor_rate=0.08))


@each_back_end
def test_taps_match_transformers(taps_case, device, precision, tmp_path, report):
    taps_case.check(tmp_path, device, precision, report)


def test_mistral3_gives_its_text_models_states(tmp_path, report):
    text = save_target("mistral", tmp_path / "text")
    case = TapsCase(text, ragged_batch(DOCUMENT_LENGTHS, SIZES["vocabulary"]), [0, 3, 4])
    vision = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": SIZES["layers"],
        "num_attention_heads": 2,
    }
    config = Mistral3Config(text_config=TARGETS["mistral"], vision_config=vision, tie_word_embeddings=False)
    wrapped, source = Mistral3ForConditionalGeneration(config), load_target(text)
    wrapped.model.language_model, wrapped.lm_head = source.model, source.lm_head
    case.target = tmp_path / "wrapped"
    wrapped.save_pretrained(case.target)
    case.check(tmp_path, "cpu", "fp32", report)


def test_gemma4_with_a_vision_tower_gives_its_text_models_states(tmp_path, report):
    text = save_target("gemma4_moe", tmp_path / "text")
    case = TapsCase(text, ragged_batch(DOCUMENT_LENGTHS, SIZES["vocabulary"]), [0, 3, 4])
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": SIZES["layers"]}
    wrapped = Gemma4ForConditionalGeneration(Gemma4Config(text_config=TARGETS["gemma4_moe"], vision_config=vision))
    wrapped.model.language_model = load_target(text).model
    wrapped.tie_weights()
    case.target = tmp_path / "wrapped"
    wrapped.save_pretrained(case.target)
    case.check(tmp_path, "cpu", "fp32", report)


def test_gpt_oss_in_mxfp4_gives_the_states_of_the_weights_that_transformers_decodes(tmp_path, report):
    decoded = save_target("gpt_oss", tmp_path / "decoded")
    store_experts_in_mxfp4(decoded, tmp_path / "packed")
    case = TapsCase(decoded, ragged_batch(DOCUMENT_LENGTHS, SIZES["vocabulary"]), [0, 3, 4])
    case.target = tmp_path / "packed"
    case.check(tmp_path, "cpu", "fp32", report)


@each_back_end
def test_gradients_match_dflash(gradients_case, device, precision, tmp_path, report):
    gradients_case.check(tmp_path, device, precision, report)
