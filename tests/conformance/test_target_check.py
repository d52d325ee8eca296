"""The target check on the real SmolLM2: it passes, gives transformers' perplexity, and refuses mixed-up weights."""

import json
import re
import shutil
import subprocess

import pytest
import torch
from chat_target import read_conversations
from programs import EXAMPLES, command_line
from safetensors.torch import load_file, save_file
from targets import load_target
from transformers import AutoTokenizer


@pytest.fixture
def conversation(smollm2):
    return min(read_conversations(EXAMPLES)[:20], key=lambda messages: len(messages[-1]["content"]))


def check(target, conversation, scratch):
    (scratch / "one.jsonl").write_text(json.dumps({"messages": conversation}))
    options = {"target": target, "data": scratch / "one.jsonl", "out": scratch / "run", "layers": 1, "taps": [1, 9]}
    command = command_line("draftsmith", "train", **options, steps=1, eval_prompts=0, device="cpu", precision="fp32")
    result = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    return result.returncode, float(re.search(r"perplexity ([\d.]+)", result.stderr)[1])


@torch.no_grad()
def test_perplexity_is_that_of_transformers(smollm2, conversation, tmp_path, report):
    """On the answer to another question, which is far enough from 1 for two decimals to tell."""
    conversation[-1] = {"role": "assistant", "content": "Tides rise twice a day, about fifty minutes later each time."}
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    prompt = len(tokenizer.apply_chat_template(conversation[:-1], add_generation_prompt=True, return_dict=False))
    tokens = torch.tensor(tokenizer.apply_chat_template(conversation, return_dict=False)[:-1])
    logits = load_target(smollm2)(tokens[None]).logits[0]
    expected = torch.nn.functional.cross_entropy(logits[prompt - 1 : -1], tokens[prompt:]).exp().item()
    status, perplexity = check(smollm2, conversation, tmp_path)
    report(f"perplexity {perplexity}, and {expected:.2f} in transformers")
    assert status == 0
    assert perplexity == pytest.approx(expected, rel=1e-3)


def test_swapped_projections_are_refused(smollm2, conversation, tmp_path, report):
    target = shutil.copytree(smollm2, tmp_path / "target")
    tensors = load_file(smollm2 / "model.safetensors")
    swapped = {"k_proj": "v_proj", "v_proj": "k_proj"}
    renamed = {re.sub("[kv]_proj", lambda match: swapped[match[0]], name): value for name, value in tensors.items()}
    save_file(renamed, target / "model.safetensors")
    status, perplexity = check(target, conversation, tmp_path)
    report(f"perplexity {perplexity:.0f}")
    assert status == 2
