"""Remakes tests/fixtures/generated.json from the fixture models: python tests/oracle/decode_fixtures.py"""

import json
from pathlib import Path

import torch
from targets import load_target
from transformers import GenerationConfig, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
TARGETS = ["llama", "llama3_rope", "qwen2", "qwen2_yarn", "qwen3", "qwen3_5", "qwen3_5_text"]
TARGETS += ["qwen3_5_moe", "qwen3_moe", "granitemoe", "qwen3_moe_fused", "mistral", "ministral"]
TARGETS += ["ministral3", "gemma4", "gemma4_moe", "gpt_oss"]
PROMPT_LENGTHS = [1, 2, 50, 70]
NEW_TOKENS = 40
SAMPLING = {"temperature": 0.7, "top_k": 3, "top_p": 0.8}


def greedy(target, prompt):
    target.generation_config = GenerationConfig(do_sample=False, max_new_tokens=NEW_TOKENS)
    ids = torch.tensor([prompt])
    return target.generate(ids, attention_mask=torch.ones_like(ids))[0, len(prompt) :].tolist()


def continuations(target, tokens, length):
    """Every continuation that sampling can produce, with its probability."""
    if length == 0:
        return [([], 1.0)]
    scores = target(torch.tensor([tokens])).logits[:, -1]
    kinds = (TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper)
    for kind, setting in zip(kinds, SAMPLING.values(), strict=True):
        scores = kind(setting)(None, scores)
    shares = scores.softmax(-1)[0]
    return [
        ([token, *rest], shares[token].item() * share)
        for token in shares.nonzero()[:, 0].tolist()
        for rest, share in continuations(target, [*tokens, token], length - 1)
    ]


def main():
    torch.manual_seed(0)
    lines = []
    for name in TARGETS:
        target = load_target(FIXTURES / "models" / name)
        prompts = [torch.randint(target.config.vocab_size - 1, [length]).tolist() for length in PROMPT_LENGTHS]
        case = {"prompts": prompts, "greedy": [greedy(target, prompt) for prompt in prompts]}
        if name in ("qwen3", "qwen3_5"):
            case["sampled"] = SAMPLING | {"continuations": continuations(target, prompts[1], 4)}
        lines.append(f'"{name}": {json.dumps(case, separators=(",", ":"))}')
    (FIXTURES / "generated.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
