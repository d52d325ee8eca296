"""Tokenizers of Qwen's and Llama 3's kind, trained with `tokenizers`, and the texts that they are tested on."""

import json
import shutil
from importlib.metadata import distribution
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

TRL_TEMPLATES = Path(distribution("trl").locate_file("trl/chat_templates"))

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

PROSE = """
The harbour master keeps a table of the tides, and she's never wrong about when the water will turn. If you have
three boats and each of them carries 24 crates, then there are 3 * 24 = 72 crates in total. To find the answer, we
first need to calculate the number of hours that they work each day, and then multiply it by the cost of one hour.
Therefore, the total amount of money is $1,250.50 per week. How many more apples does he have than his sister?
You are a helpful assistant. The user asks a question; the system gives tools. Call a function with its name,
description, type, properties and required parameters: {"type": "object", "value": [1, 2, 3]}. Let's think step by
step. We'll check that it is right, I'm sure you'd agree, and they've said that it isn't hard. What time is it?
def mean(values):
    if not values:
        return None
    return sum(values) / len(values)

Shelf 12 holds jars. Name a grain, a herb or a tree. Following this example, answer only with the important part.
"""

TEXTS = [
    "",
    "Hello, world! It's 2024; they'LL pay $1,250.50 (or 1234567).",
    "  two spaces,   three\tand a tab \n\n\n  then lines\r\nand the end  ",
    "a  1 b\n\n2   33 ½ ٣٤٥ Ⅷ",
    "def mean(values):\n    return sum(values) / len(values)  # aaaaaaa ======= \n",
    "港口的潮汐表从来不会出错。東京タワーは333メートルです。조수 간만의 차",
    "Прилив начнётся в шесть. Η παλίρροια έρχεται. المدّ يبدأ في السادسة. הגאות מתחילה",
    "ज्वार छह बजे आएगा। น้ำขึ้นตอนหกโมง Thủy triều lên lúc sáu giờ",
    "cafe\u0301 café A\u030a \u212b \u1112\u1161\u11ab q\u0307\u0323 \u0958 \ufb01 \u0301start",
    "👩\u200d👩\u200d👧 🇳🇴 ❤\ufe0f \U0001fae8",
    "no\u00a0break\u2003em\u3000wide\u180e \u180emongolian\u200bzero\u0085next\u2028line\x1c\x00nul\x7f\ufeff",
    "it'ſ IT'S 'K ''s",
    "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n<|im_end<|im_end|>|>",
    "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nhi<|eot_id|>",
]


def _train(tokenizer, pattern, size, corpus):
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([PROSE] * 3 + [text for text in TEXTS if "<|" not in text] + list(corpus), trainer)


def _save(folder, description, config, template):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(description, ensure_ascii=False) + "\n", encoding="utf-8")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    shutil.copyfile(TRL_TEMPLATES / template, folder / "chat_template.jinja")


def write_qwen_kind(folder, size=960, corpus=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    _train(tokenizer, QWEN_PATTERN, size, corpus)
    special = ["endoftext", "im_start", "im_end", "vision_start", "vision_end", "vision_pad", "image_pad", "video_pad"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in special])
    tags = [f"<{slash}{name}>" for name in ("tool_call", "tool_response", "think") for slash in ("", "/")]
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    config = {"bos_token": None, "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    _save(folder, json.loads(tokenizer.to_str()), config, "qwen3_6.jinja")


def write_llama_kind(folder, size=700, corpus=()):
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    _train(tokenizer, LLAMA_PATTERN, size, corpus)
    special = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in special])
    description = json.loads(tokenizer.to_str())
    # The older spelling of merges. With some left out, `ignore_merges` decides the ids of whole words.
    merges = description["model"]["merges"]
    description["model"]["merges"] = [" ".join(pair) for rank, pair in enumerate(merges) if rank % 7 != 6]
    _save(folder, description, {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"}, "llama3_1.jinja")


# The normaliser and the pre-tokenizer of each kind that has byte fallback.
SPACES = normalizers.Replace(" ", "▁")
FALLBACK_KINDS = {
    "gemma": (SPACES, pre_tokenizers.Split(" ", "merged_with_previous")),
    "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "always": (None, pre_tokenizers.Metaspace(prepend_scheme="always", split=False)),
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), SPACES]), None),
}


def byte_fallback_tokenizer(kind, size=400, corpus=()):
    """It is trained on whole lines, so that some merges span words, and lacks the rarer characters."""
    learner = Tokenizer(models.BPE())
    learner.normalizer = SPACES
    trainer = trainers.BpeTrainer(vocab_size=size, limit_alphabet=size // 5, show_progress=False)
    learner.train_from_iterator([*PROSE.splitlines(), *corpus], trainer)
    model = json.loads(learner.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    merges = list(map(tuple, model["merges"]))
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = FALLBACK_KINDS[kind]
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=True)])
    return tokenizer


def write_fallback_kind(folder, kind, size=400, corpus=()):
    description = json.loads(byte_fallback_tokenizer(kind, size, corpus).to_str())
    _save(folder, description, {"bos_token": "<s>", "eos_token": "<|im_end|>"}, "qwen2_5.jinja")
