"""Writes tests/fixtures/text and tests/fixtures/templates, with transformers' outputs as the reference."""

import json
import shutil
from pathlib import Path

from jinja2 import TemplateError
from text_chats import CHATS, SNIPPETS, VARIABLES
from text_tokenizers import (
    FALLBACK_KINDS,
    TEXTS,
    TRL_TEMPLATES,
    byte_fallback_tokenizer,
    write_llama_kind,
    write_qwen_kind,
)
from tokenizers import AddedToken, Regex, Tokenizer, pre_tokenizers
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEMPLATES = [
    "qwen2_5",
    "qwen3",
    "qwen3_5_nothink",
    "qwen3_6",
    "llama3_1",
    "smollm2",
    "deepseek_r1_distill",
    "deepseek_r1_distill_v2",
    "gemma4_v10",
]


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


def text_or_none(render, *arguments, **keywords):
    try:
        return render(*arguments, **keywords)
    except (TemplateError, TypeError, ValueError, ZeroDivisionError):
        return None


def render_snippet(source):
    return _compile_jinja_template(source).render(**VARIABLES)


def render_chat(tokenizer, template, chat, **arguments):
    options = {key: value for key, value in chat.items() if key != "messages"}
    return text_or_none(
        tokenizer.apply_chat_template, chat["messages"], chat_template=template, tokenize=False, **options, **arguments
    )


def tokenizer_variants(file):
    """Parts of tokenizer.json that neither fixture has, as patches to the Qwen-style file, with the token ids."""
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    steps = [
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
        [pre_tokenizers.Digits(individual_digits=False), byte_level],
        [pre_tokenizers.Split(Regex(r" ?\p{L}+|\s+"), "removed", invert=True), byte_level],
        [pre_tokenizers.Split(".", "removed"), pre_tokenizers.Split(Regex("h*"), "isolated"), byte_level],
    ]
    text = "The  12 cafe\u0301s.\n\n345 then <l> and  <l>, <r>\n x <w> a<w> <w>_ <n>e\u0301 <a><b> <a> \u180e\u180e the"
    added = [
        AddedToken("<l>", lstrip=True, normalized=False),
        AddedToken("<r>", rstrip=True, normalized=False),
        AddedToken("<w>", single_word=True, normalized=False),
        AddedToken("<n>é", normalized=True),
        AddedToken("<a>", normalized=False),
        AddedToken("<a><b>", normalized=False),
    ]
    for step in [*steps, None]:
        tokenizer = Tokenizer.from_file(str(file))
        if step:
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(step)
        else:
            tokenizer.add_tokens(added)
        part = "pre_tokenizer" if step else "added_tokens"
        yield {"patch": {part: json.loads(tokenizer.to_str())[part]}, "text": text, "ids": tokenizer.encode(text).ids}


def byte_fallback_cases():
    """The first row's patch is a whole tokenizer.json, which the later ones change."""
    for number, kind in enumerate(FALLBACK_KINDS):
        tokenizer = byte_fallback_tokenizer(kind)
        description = json.loads(tokenizer.to_str())
        patch = description if number == 0 else {part: description[part] for part in ("normalizer", "pre_tokenizer")}
        texts = [*TEXTS, "The boats and the crates of the table", "<s>How<s> many <think> of<think>them ▁ are</s>"]
        yield {"patch": patch, "texts": texts, "ids": [tokenizer.encode(text).ids for text in texts]}


def main():
    folder = FIXTURES / "text"
    for kind, write in (("qwen-kind", write_qwen_kind), ("llama-kind", write_llama_kind)):
        write(folder / kind)
        tokenizer = AutoTokenizer.from_pretrained(folder / kind)
        encoded = [(text, tokenizer.encode(text, add_special_tokens=False)) for text in TEXTS]
        rows = [{"text": text, "ids": ids, "decoded": tokenizer.decode(ids)} for text, ids in encoded]
        write_lines(folder / f"{kind}-ids.jsonl", rows)
    write_lines(folder / "tokenizer-variants.jsonl", tokenizer_variants(folder / "qwen-kind/tokenizer.json"))
    write_lines(folder / "byte-fallback.jsonl", byte_fallback_cases())

    snippets = [{"source": source, "text": text_or_none(render_snippet, source)} for source in SNIPPETS]
    write_lines(folder / "snippets.jsonl", [VARIABLES, *snippets])

    tokenizer = AutoTokenizer.from_pretrained(folder / "llama-kind")
    sources = {name: (TRL_TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8") for name in TEMPLATES}
    for name in [*TEMPLATES, "gptoss", "mistral", "mistral_medium_3_5"]:
        shutil.copyfile(TRL_TEMPLATES / f"{name}.jinja", FIXTURES / f"templates/{name}.jinja")
    rendered = [{**chat, "texts": {n: render_chat(tokenizer, s, chat) for n, s in sources.items()}} for chat in CHATS]
    write_lines(folder / "chats.jsonl", rendered)


if __name__ == "__main__":
    main()
