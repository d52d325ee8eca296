"""The real SmolLM2-135M-Instruct: its states, a drafter's gradients, and a whole training run."""

import dataclasses
import os

import pytest
import torch
from batches import ragged_batch
from chat_target import read_conversations
from dflash.model import dflash_generate
from drafters import drafter_config, load_drafter, save_random_drafter
from probe import GradientsCase, TapsCase, each_back_end
from programs import EXAMPLES, SMALL_RUN, train
from targets import load_target
from transformers import AutoConfig, AutoTokenizer

TAPS = SMALL_RUN["taps"]
QUESTIONS = 16


@pytest.fixture(scope="module")
def batch(smollm2):
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    documents = tokenizer.apply_chat_template(read_conversations(EXAMPLES)[:3], return_dict=False)
    layout = ragged_batch([len(document) for document in documents], len(tokenizer), anchor_rate=0.04)
    return dataclasses.replace(layout, tokens=torch.cat([torch.tensor(document) for document in documents]))


@pytest.fixture(scope="module")
def taps_case(smollm2, batch):
    """From layer 11 on, one value of a document's first token is over 90% of the squared norm. Left as it is, the
    error would be that one value's rounding, and would say nothing of the other tokens."""
    return TapsCase(smollm2, batch, TAPS, tokens_alike=True)


@pytest.fixture(scope="module")
def gradients_case(smollm2, batch, tmp_path_factory):
    settings = {"intermediate": 1536, "heads": (9, 3, 64), "block_size": 8, "layer_types": ["full"] * 2}
    drafter = tmp_path_factory.mktemp("drafter")
    save_random_drafter(drafter, drafter_config(AutoConfig.from_pretrained(smollm2), taps=TAPS, **settings))
    return GradientsCase(smollm2, drafter, batch)


@each_back_end
def test_taps_match_transformers(taps_case, device, precision, tmp_path, report):
    taps_case.check(tmp_path, device, precision, report)


@each_back_end
def test_gradients_match_dflash(gradients_case, device, precision, tmp_path, report):
    gradients_case.check(tmp_path, device, precision, report)


def training_file_and_questions(scratch):
    """Questions come from the chat file that DRAFTSMITH_EVAL_PROMPTS names, or else from rows kept out of training."""
    if prompts := os.environ.get("DRAFTSMITH_EVAL_PROMPTS"):
        data, conversations = EXAMPLES, read_conversations(prompts)[:QUESTIONS]
    else:
        data, conversations = scratch / "train.jsonl", read_conversations(EXAMPLES)[-QUESTIONS:]
        data.write_bytes(b"".join(EXAMPLES.read_bytes().splitlines(keepends=True)[:-QUESTIONS]))
    return data, [messages[:-1] for messages in conversations]


def acceptance_length(target_folder, drafter_folder, questions):
    """Tokens committed per verify pass in the `dflash` package's greedy decoding."""
    tokenizer = AutoTokenizer.from_pretrained(target_folder)
    target, drafter = load_target(target_folder), load_drafter(drafter_folder)
    lengths = []
    for messages in questions:
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        result = dflash_generate(drafter, target, prompt, 128, [tokenizer.eos_token_id], return_stats=True)
        lengths += result.acceptance_lengths
    return sum(lengths) / len(lengths)


@pytest.mark.slow
def test_dflash_decodes_faster_with_our_drafter(smollm2, tmp_path, monkeypatch, report):
    """The same recipe in PyTorch gave 1.481 on the first 16 GSM8K test questions."""
    data, questions = training_file_and_questions(tmp_path)
    summary, _ = train(tmp_path / "run", target=smollm2, data=data, **SMALL_RUN, device="cpu")

    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)  # The package's statistics assume a GPU.
    measured = acceptance_length(smollm2, tmp_path / "run" / "drafter", questions)
    report(
        f"acceptance length {measured:.3f} in dflash, {summary['eval_acceptance_length']:.3f} on held-out rows; "
        f"held-out loss {summary['eval_loss']:.3f}"
    )
    assert measured >= 1.42
