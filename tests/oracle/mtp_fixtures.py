"""Remakes tests/fixtures/mtp from the fixture models' own answers: python tests/oracle/mtp_fixtures.py"""

import json
from pathlib import Path

import torch
from mtp_heads import MtpHead
from safetensors.torch import save_file
from targets import load_target

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
DRAFT_TOKENS = 3


def main():
    torch.manual_seed(0)
    (FIXTURES / "mtp").mkdir(exist_ok=True)
    for name in ("qwen3_5", "qwen3_5_moe"):
        generated = json.loads((FIXTURES / "generated.json").read_text())[name]
        cases = list(zip(generated["prompts"], generated["greedy"], strict=True))
        head = MtpHead(load_target(FIXTURES / "models" / name))
        # It learns the answers only in part, so that drafts are both accepted and rejected.
        head.learn([torch.tensor(prompt + answer) for prompt, answer in cases], steps=12)
        drafts = [
            head.drafts(torch.tensor(prompt + answer[:written]), DRAFT_TOKENS)
            for prompt, answer in cases
            for written in range(1, len(answer))
        ]
        save_file(
            head.stored_tensors() | {"drafts": torch.stack(drafts).int()}, FIXTURES / "mtp" / f"{name}.safetensors"
        )


if __name__ == "__main__":
    main()
