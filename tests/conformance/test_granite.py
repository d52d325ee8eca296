"""A real mixture of experts gives transformers' states and greedy text."""

import json
from pathlib import Path

import pytest
import torch
from batches import ragged_batch
from chat_target import read_conversations
from huggingface_hub import snapshot_download
from probe import TapsCase
from programs import EXAMPLES, run
from targets import load_target
from transformers import AutoTokenizer

NEW_TOKENS = 24
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def granite():
    return Path(
        snapshot_download("ibm-granite/granite-3.1-1b-a400m-instruct", allow_patterns=["*.json", "*.safetensors"])
    )


def test_states_match_transformers(granite, tmp_path, report):
    tokens = AutoTokenizer.from_pretrained(granite).apply_chat_template(
        read_conversations(EXAMPLES)[0], return_dict=False
    )
    batch = ragged_batch([len(tokens)], 2)
    batch.tokens[:] = torch.tensor(tokens)
    case = TapsCase(granite, batch, [1, 11, 21], tokens_alike=True)
    for precision in ("fp32", "bf16"):
        case.check(tmp_path, "cpu", precision, report)


def test_greedy_text_equals_transformers(granite, tmp_path):
    options = {"limit": 2, "max_new_tokens": NEW_TOKENS, "temperature": 0, "device": "cpu", "precision": "fp32"}
    run("draftsmith", "regenerate", target=granite, data=EXAMPLES, out=tmp_path / "own.jsonl", **options)
    tokenizer, target = AutoTokenizer.from_pretrained(granite), load_target(granite)
    rows = [json.loads(line)["messages"] for line in (tmp_path / "own.jsonl").read_text().splitlines()]
    assert len(rows) == 2
    for *question, answer in rows:
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
        text = target.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)[0, -NEW_TOKENS:]
        assert answer["content"] == tokenizer.decode(text)
