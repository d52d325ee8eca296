"""A tiny qwen3_5 that has memorised a few answers.

Its predictions are so confident that every program and precision gives the same text. A drafter can memorise that
text too, so any mistake in how the drafter is served lowers its acceptance length sharply.
"""

import json

import torch
from chat_target import CHATML, save_chat_tokenizer
from targets import GEMMA4, YARN_ROPE, gemma4_ropes, partial_rope, plain_rope, save_target, target_config
from text_tokenizers import byte_fallback_tokenizer
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

CONFIG = target_config(
    "qwen3_5_text",
    vocabulary=512,
    hidden=128,
    intermediate=128,
    layers=5,
    heads=(2, 1, 64),
    linear_heads=(1, 1, 128),
    rope=partial_rope(1e7, 0.25, [3, 3, 2]),
    layer_types=["linear_attention", "full_attention", "linear_attention", "full_attention", "linear_attention"],
    eos_token_id=2,
)
GEMMA4_LAYERS = GEMMA4 | {
    "rope": gemma4_ropes(1e4, 1e6),
    "global_head_dim": 128,
    "num_global_key_value_heads": 1,
    "sliding_window": 32,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention", "full_attention"],
    "final_logit_softcapping": 30.0,
}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}
GPT_OSS_LAYERS = {"rope": YARN_ROPE | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}, "sliding_window": 32}
# By name: the model's type, its kind of tokenizer if that has byte fallback, and its settings.
FAMILIES = {
    # It has no window, since llama.cpp would ignore one.
    "mistral": ("mistral", "mistral", {"sliding_window": None, "rope": plain_rope(1e4)}),
    "gemma4": ("gemma4_text", "gemma", GEMMA4_LAYERS),
    "gemma4_moe": ("gemma4_text", "gemma", GEMMA4_LAYERS | GEMMA4_EXPERTS),
    "gpt_oss": ("gpt_oss", None, GPT_OSS_LAYERS | {"num_local_experts": 4, "num_experts_per_tok": 2}),
}


def short_conversations(tokenizer, conversations, question_tokens, answer_tokens):
    def cut(message, length):
        return message | {"content": tokenizer.decode(tokenizer.encode(message["content"])[:length]).strip()}

    return [
        [cut(messages[-2], question_tokens), cut(messages[-1], answer_tokens)]
        for messages in conversations
        if len(tokenizer.encode(messages[-1]["content"])) > answer_tokens
    ]


def save_memorised_target(folder, data, conversations, *, rows, answer_tokens):
    """Writes the model to `folder`, and the conversations that it has memorised to `data`."""
    tokenizer = save_chat_tokenizer(folder, conversations, CONFIG.vocab_size - 8)
    memorise(folder, data, conversations, CONFIG, tokenizer, rows, answer_tokens)


def save_memorised_family(name, folder, data, conversations, *, rows, answer_tokens):
    """The same for one of FAMILIES, with a tokenizer of its own kind."""
    model_type, tokenizer_kind, settings = FAMILIES[name]
    if tokenizer_kind is None:
        tokenizer = save_chat_tokenizer(folder, conversations, 504)
    else:
        texts = [messages[-1]["content"] for messages in conversations[:rows]]
        bpe = byte_fallback_tokenizer(tokenizer_kind, 300, texts)
        names = {"bos_token": "<s>", "eos_token": "<|im_end|>", "unk_token": "<unk>"}
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, chat_template=CHATML, **names)
        tokenizer.save_pretrained(folder)
    sizes = {"hidden": 128, "intermediate": 128, "layers": 5, "heads": (2, 1, 64)}
    sizes["vocabulary"] = 512 if tokenizer_kind is None else len(tokenizer)
    config = target_config(model_type, **sizes, **settings, eos_token_id=tokenizer.eos_token_id)
    memorise(folder, data, conversations, config, tokenizer, rows, answer_tokens)


def memorise(folder, data, conversations, config, tokenizer, rows, answer_tokens):
    known = short_conversations(tokenizer, conversations, 12, answer_tokens)[:rows]
    data.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in known))

    documents = [torch.tensor(ids) for ids in tokenizer.apply_chat_template(known, return_dict=False)]
    tokens = torch.nn.utils.rnn.pad_sequence(documents, batch_first=True)
    labels = torch.full_like(tokens, -100)
    for row, (messages, document) in enumerate(zip(known, documents, strict=True)):
        start = len(tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True, return_dict=False))
        labels[row, start : len(document)] = document[start:]

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).train()
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, betas=(0.9, 0.95), fused=True)
    for _ in range(300):
        logits = model(input_ids=tokens, use_cache=False).logits
        losses = torch.nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:], reduction="none")
        if losses.max() < 0.1:
            return save_target(folder, model)
        losses.mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    raise AssertionError(f"the target has not learnt its answers: a token's loss is {losses.max():.2f}")
