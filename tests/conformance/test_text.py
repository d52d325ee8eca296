"""Token ids, rendered chats and samples against transformers, live."""

import json
import os
import random
import re
import subprocess
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from programs import ROOT
from text_chats import CHATS, TOOLS, assistant, call, user
from text_fixtures import render_chat
from text_tokenizers import (
    FALLBACK_KINDS,
    PROSE,
    TEXTS,
    TRL_TEMPLATES,
    write_fallback_kind,
    write_llama_kind,
    write_qwen_kind,
)
from transformers import AutoTokenizer, PreTrainedTokenizerFast

KINDS = ["smollm2", "qwen", "llama", *FALLBACK_KINDS]
TEMPLATES = sorted(file.stem for file in TRL_TEMPLATES.glob("*.jinja") if "training" not in file.stem)
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
ASSIGNED = [character for character in CHARACTERS if unicodedata.category(character) not in ("Cn", "Co")]


def probe(*arguments, rows=()):
    command = [Path(os.environ.get("DRAFTSMITH_BIN", ROOT / "build" / "bin")) / "text_probe", *arguments]
    text = "".join(json.dumps(row) + "\n" for row in rows)
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def mixtures(count, seed):
    """Random texts in which spaces, digits, apostrophes, marks and markers meet in every order."""
    generator = random.Random(seed)
    pieces = [*sorted(set("".join(TEXTS))), *PROSE.split(), "'s", "'LL", "<|im_end|>", "<|eot_id|>", "<think>"]
    pieces += [" ", "  ", "\n", "\r\n", "\t", "1", "23"] * 20
    return ["".join(generator.choices(pieces, k=generator.randint(1, 40))) for _ in range(count)]


def in_context(character):
    return f"a{character}b {character}1{character}  {character}'s."


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    # Merges across many kinds of character make a wrong cut between words show in the ids.
    corpus = mixtures(3000, seed=0) + [in_context(character) for character in ASSIGNED[::7]]
    write_qwen_kind(root / "qwen", 8000, corpus)
    write_llama_kind(root / "llama", 8000, corpus)
    for kind in FALLBACK_KINDS:
        write_fallback_kind(root / kind, kind, 8000, corpus)
    smollm2 = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json"])
    return {kind: root / kind for kind in KINDS} | {"smollm2": Path(smollm2)}


@pytest.fixture(scope="module")
def tokenizers(folders):
    # This class runs tokenizer.json as it is written; see the test of AutoTokenizer below.
    return {kind: PreTrainedTokenizerFast.from_pretrained(folder) for kind, folder in folders.items()}


def differing(folder, tokenizer, texts):
    ours = probe("encode", folder, rows=texts)
    theirs = tokenizer(texts, add_special_tokens=False)["input_ids"]
    return [text for text, row, ids in zip(texts, ours, theirs, strict=True) if row["ids"] != ids]


@pytest.mark.parametrize("kind", KINDS)
def test_ids_of_text(folders, tokenizers, kind):
    texts = [PROSE, *TEXTS, "a" * 20000, " " * 20000 + "x", *mixtures(5000, seed=1)]
    assert differing(folders[kind], tokenizers[kind], texts) == []


@pytest.mark.parametrize("kind", KINDS)
def test_ids_across_unicode(folders, tokenizers, kind):
    """Every character that Python knows, every code point of the planes where Unicode grows, and some of the rest."""
    characters = sorted({*ASSIGNED, *CHARACTERS[:0x20000], *CHARACTERS[::97]})
    texts = ["".join(map(in_context, characters[at : at + 16])) for at in range(0, len(characters), 16)]
    assert differing(folders[kind], tokenizers[kind], texts) == []


def test_auto_tokenizer_differs_on_smollm2_only_at_spaces_before_a_number(folders):
    """Its GPT2Tokenizer drops the `Digits` step that tokenizer.json lists."""
    texts = [PROSE, *TEXTS, *mixtures(5000, seed=1)]
    found = differing(folders["smollm2"], AutoTokenizer.from_pretrained(folders["smollm2"]), texts)
    assert [text for text in found if not re.search(r"\s\s\d|[½Ⅷ]|[^\x00-\x7f](?<=\d)", text)] == []


def check_chats(folder, tokenizer, template, arguments):
    words = [f"{key}={json.dumps(value)}" for key, value in arguments.items()]
    source = template.read_text(encoding="utf-8") if template else None
    rows = probe("render", folder, template or "", *words, rows=[{"tools": None, **chat} for chat in CHATS])
    for chat, row in zip(CHATS, rows, strict=True):
        text = render_chat(tokenizer, source, chat, **arguments)
        if text is None:
            assert "rejected" in row, chat
        else:
            assert row == {"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)}


@pytest.mark.parametrize("kind", KINDS)
def test_own_template(folders, tokenizers, kind):
    check_chats(folders[kind], tokenizers[kind], None, {})


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize(
    "arguments", [{}, {"enable_thinking": False}, {"enable_thinking": True, "preserve_thinking": True}]
)
def test_trl_template(folders, tokenizers, name, arguments):
    kind = "qwen" if name.startswith("qwen") else "llama"
    check_chats(folders[kind], tokenizers[kind], TRL_TEMPLATES / f"{name}.jinja", arguments)


@pytest.mark.parametrize("kind", KINDS)
def test_each_answer_follows_the_prompt_that_transformers_builds(folders, tokenizers, tmp_path, kind):
    messages = [user("潮は?"), assistant("В шесть."), user("And  2 more?"), assistant("\n\nAt 7.")]
    tools = None
    if kind != "smollm2":
        tools = TOOLS
        messages += [user("Sure?"), assistant("", tool_calls=[call("tides", {"port": "釜山", "depth": 1.0})])]
        messages += [{"role": "tool", "content": "06:40"}, assistant("Yes.")]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": messages, "tools": tools}))
    (row,) = probe("rows", folders[kind], tmp_path / "chat.jsonl")
    contexts = [
        sample["input_ids"][:at]
        for sample in row["samples"]
        for at in range(1, len(sample["loss_mask"]))
        if sample["loss_mask"][at] > sample["loss_mask"][at - 1]
    ]
    options = {"tools": tools, "add_generation_prompt": True, "enable_thinking": False}
    render = tokenizers[kind].apply_chat_template
    assert contexts == [render(messages[:at], **options)["input_ids"] for at in range(1, len(messages), 2)]
