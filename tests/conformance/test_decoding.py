"""`eval` and `regenerate` on the real SmolLM2-135M-Instruct, against the dflash package and transformers."""

import json
import os
import re
import subprocess

import pytest
import torch
from chat_target import read_conversations
from dflash.model import dflash_generate
from drafters import load_drafter
from programs import EXAMPLES, command_line, run, train
from targets import load_target
from transformers import AutoTokenizer

QUESTIONS = 16
EXACT = {"device": "cpu", "precision": "fp32"}
# What `train` decodes of each answer, on a CPU.
PROOF_TOKENS = 48

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def questions():
    """From the chat file that DRAFTSMITH_EVAL_PROMPTS names, or else the rows that were kept out of training."""
    named = os.environ.get("DRAFTSMITH_EVAL_PROMPTS")
    conversations = read_conversations(named)[:QUESTIONS] if named else read_conversations(EXAMPLES)[-QUESTIONS:]
    return [messages[:-1] for messages in conversations]


@pytest.fixture(scope="module")
def question_file(questions, tmp_path_factory):
    file = tmp_path_factory.mktemp("questions") / "questions.jsonl"
    file.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in questions))
    return file


@pytest.fixture(scope="module")
def regenerated(smollm2, question_file):
    out = question_file.with_name("own.jsonl")
    run("draftsmith", "regenerate", target=smollm2, data=question_file, out=out, max_new_tokens=PROOF_TOKENS, **EXACT)
    return out


def prompt_of(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")["input_ids"]


def test_eval_measures_what_dflash_does(smollm2, smollm2_run, questions, question_file, monkeypatch, report):
    """The same recipe in PyTorch gave 1.481 on the first 16 GSM8K test questions."""
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)  # The package's statistics assume a GPU.
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    target, drafter = load_target(smollm2), load_drafter(smollm2_run / "drafter")
    lengths = []
    for messages in questions:
        prompt, stop = prompt_of(tokenizer, messages), [tokenizer.eos_token_id]
        lengths += dflash_generate(drafter, target, prompt, 128, stop, return_stats=True).acceptance_lengths
    theirs = sum(lengths) / len(lengths)

    options = {"target": smollm2, "drafter": smollm2_run / "drafter", "data": question_file, "batch": QUESTIONS}
    ours = json.loads(run("draftsmith", "eval", "--json", **options, max_new_tokens=128, **EXACT))
    report(f"acceptance length {ours['acceptance_length']:.3f} in {ours['acceptance_interval']}; dflash {theirs:.3f}")
    assert theirs >= 1.42
    assert ours["acceptance_length"] == pytest.approx(theirs, rel=0.02)
    assert ours["answers_as_baseline"] == QUESTIONS


def test_regenerated_answers_are_those_of_transformers(smollm2, questions, regenerated):
    tokenizer, target = AutoTokenizer.from_pretrained(smollm2), load_target(smollm2)
    for question, conversation in list(zip(questions, read_conversations(regenerated), strict=True))[:3]:
        prompt = prompt_of(tokenizer, question)
        tokens = target.generate(prompt, max_new_tokens=PROOF_TOKENS, do_sample=False)[0, prompt.shape[1] :]
        assert conversation[-1]["content"] == tokenizer.decode(tokens, skip_special_tokens=True)


def test_held_out_acceptance_is_that_of_decoding(smollm2, smollm2_run, regenerated, tmp_path, report):
    """A step at a learning rate of 0 leaves the drafter as it is, and `train` ends by decoding its held-out rows."""
    options = {"init": smollm2_run / "drafter", "steps": 1, "lr": 0, "held_out": 8, "eval_prompts": 8}
    summary, _ = train(tmp_path / "run", target=smollm2, data=regenerated, **options, keep_checkpoints=0, **EXACT)
    held_out, decoding = summary["eval_acceptance_length"], summary["decoding"]
    report(f"held-out {held_out:.3f}, decoding {decoding['acceptance_length']:.3f}")
    assert decoding["prompts"] == 8
    assert held_out == pytest.approx(decoding["acceptance_length"], rel=0.02)


def test_regeneration_is_advised_for_other_answers_alone(smollm2, questions, regenerated, tmp_path, report):
    other = tmp_path / "other.jsonl"
    answer = {"role": "assistant", "content": "Tides rise twice a day, about fifty minutes later each time."}
    other.write_text(json.dumps({"messages": [*questions[0], answer]}))
    for data, advised in ((regenerated, False), (other, True)):
        options = {
            "layers": 1,
            "steps": 1,
            "anchor_rate": 0.01,
            "eval_prompts": 0,
            "keep_checkpoints": 0,
            "held_out": 0,
        }
        command = command_line("draftsmith", "train", target=smollm2, data=data, out=tmp_path / data.stem, **options)
        log = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=True).stderr
        report(re.search(r"\d+% of their tokens", log)[0])
        assert ("draftsmith regenerate" in log) == advised
