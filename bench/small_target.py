"""Trains the small qwen3_5 of the learning benchmark from a chat file, with PyTorch."""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "oracle"))

import torch  # noqa: E402
from chat_target import read_conversations, save_trained_target  # noqa: E402
from targets import partial_rope, target_config  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines of OpenAI messages")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rows", type=int, default=64, help="windows of 256 tokens a step")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    config = target_config(
        "qwen3_5_text",
        vocabulary=2048,
        hidden=256,
        intermediate=768,
        layers=6,
        heads=(2, 1, 128),
        linear_heads=(1, 2, 128),
        rope=partial_rope(1e4, 0.25, [6, 5, 5]),
        layer_types=["linear_attention", "full_attention"] * 3,
        eos_token_id=2,
    )
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.enabled = False
    sizes = {"steps": arguments.steps, "rows": arguments.rows, "length": 256, "device": arguments.device}
    losses = save_trained_target(arguments.out, config, read_conversations(arguments.data), **sizes)
    print(f"the loss went from {losses[0]:.2f} to {losses[-10:].mean():.2f}")


if __name__ == "__main__":
    main()
