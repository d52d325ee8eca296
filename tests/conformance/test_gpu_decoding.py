"""`regenerate`, `train` and its closing `eval` in BF16, on a small trained qwen3_5 with the 27B's head sizes."""

import torch
from chat_target import read_conversations, save_trained_target
from gpu_sizes import DEVICE, DRY_RUN, gpu_or_dry_run, like_the_27b
from programs import EXAMPLES, run, train
from targets import load_target
from transformers import AutoModelForCausalLM, AutoTokenizer

TARGET_TRAINING = {"steps": 60, "rows": 4, "length": 128} if DRY_RUN else {"steps": 300, "rows": 16, "length": 512}
# As many as `train` decodes.
NEW_TOKENS = 48 if DRY_RUN else 256
COMPARED = 8


@torch.no_grad()
def share_of_other_choices(target, tokenizer, conversations):
    """Of the answers' tokens, those that are not FP32's first choice after the same text."""
    others = []
    for *question, answer in conversations:
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=False)
        tokens = torch.tensor(prompt + tokenizer.encode(answer["content"]), device=DEVICE)
        others.append(target(tokens[None]).logits[0, len(prompt) - 1 : -1].argmax(-1) != tokens[len(prompt) :])
    return torch.cat(others).float().mean().item()


def answered_by_transformers(folder, tokenizer, conversations):
    target = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(DEVICE)
    for *question, _ in conversations:
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt").to(DEVICE)
        tokens = target.generate(**prompt, max_new_tokens=NEW_TOKENS, eos_token_id=tokenizer.eos_token_id)
        text = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        yield [*question, {"role": "assistant", "content": text}]


@gpu_or_dry_run
def test_answers_are_the_targets_and_a_drafter_learns_them(tmp_path, report):
    config = like_the_27b(
        vocabulary=2048, hidden=512, intermediate=1024, layers=6, heads=(6, 1, 256), linear_heads=(2, 6, 128)
    )
    folder, own = tmp_path / "target", tmp_path / "own.jsonl"
    save_trained_target(folder, config, read_conversations(EXAMPLES), **TARGET_TRAINING, device=DEVICE)
    machine = {"target": folder, "device": DEVICE, "precision": "bf16"}
    run("draftsmith", "regenerate", data=EXAMPLES, out=own, max_new_tokens=NEW_TOKENS, **machine)

    tokenizer, exact = AutoTokenizer.from_pretrained(folder), load_target(folder, DEVICE)
    conversations = read_conversations(own)
    # The last ones ran in slots and pages that others had left.
    ours = share_of_other_choices(exact, tokenizer, conversations[-8 * COMPARED :])
    theirs = answered_by_transformers(folder, tokenizer, conversations[-COMPARED:])
    theirs = share_of_other_choices(exact, tokenizer, theirs)
    report(f"tokens that FP32 would not choose: ours {ours:.2%}, transformers in BF16 {theirs:.2%}")
    assert ours <= 2 * theirs + 1 / NEW_TOKENS

    recipe = {"layers": 2, "steps": 150 if DRY_RUN else 600, "batch_tokens": 2048, "held_out": 64, "eval_prompts": 64}
    summary, _ = train(tmp_path / "run", data=own, **recipe, **machine)
    held_out, decoding = summary["eval_acceptance_length"], summary["decoding"]
    report(f"held-out acceptance length {held_out:.3f}; decoding {decoding}")
    low, high = decoding["acceptance_interval"]
    assert 1 < low <= held_out <= high
