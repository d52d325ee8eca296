"""Penalised greedy text on the real SmolLM2-135M-Instruct, against transformers and vLLM."""

import json
import shutil

import pytest
from chat_target import read_conversations
from programs import EXAMPLES, run
from servers import decode_with_vllm
from targets import load_target
from transformers import AutoTokenizer

TOKENS = 48
QUESTIONS = [messages[:-1] for messages in read_conversations(EXAMPLES)[:3]]


def regenerate(target, out, **options):
    data = out.with_suffix(".in")
    data.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in QUESTIONS))
    exact = {"device": "cpu", "precision": "fp32", "max_new_tokens": TOKENS}
    run("draftsmith", "regenerate", target=target, data=data, out=out, **exact, **options)
    return [messages[-1]["content"] for messages in read_conversations(out)]


@pytest.fixture(scope="module")
def plain(smollm2, tmp_path_factory):
    return regenerate(smollm2, tmp_path_factory.mktemp("plain") / "own.jsonl")


def test_the_generation_configs_penalty_gives_the_text_of_transformers(smollm2, plain, tmp_path):
    folder = shutil.copytree(smollm2, tmp_path / "target")
    config = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(config | {"repetition_penalty": 1.3}))
    tokenizer, target = AutoTokenizer.from_pretrained(folder), load_target(folder)
    theirs = []
    for question in QUESTIONS:
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        tokens = target.generate(prompt, max_new_tokens=TOKENS, do_sample=False)[0, prompt.shape[1] :]
        theirs.append(tokenizer.decode(tokens, skip_special_tokens=True))
    assert regenerate(folder, tmp_path / "own.jsonl") == theirs != plain


def test_all_three_penalties_give_the_text_of_vllm(smollm2, plain, tmp_path):
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.4, "presence_penalty": 0.8}
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    prompts = [tokenizer.apply_chat_template(one, add_generation_prompt=True)["input_ids"] for one in QUESTIONS]
    decoded = decode_with_vllm({"model": str(smollm2), "dtype": "float32"}, prompts, TOKENS, tmp_path, **penalties)
    theirs = tokenizer.batch_decode(decoded.answers, skip_special_tokens=True)
    assert regenerate(smollm2, tmp_path / "own.jsonl", **penalties) == theirs != plain
