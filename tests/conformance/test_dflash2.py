"""DFlash 2 on the real SmolLM2-135M-Instruct: beside DFlash, in the dflash package, and in the servers' formats."""

import json

import pytest
import torch
from chat_target import read_conversations
from dflash.model import dflash_generate
from drafters import load_drafter
from programs import EXAMPLES, export, run
from safetensors.torch import load_file
from targets import load_target
from transformers import AutoTokenizer

pytestmark = pytest.mark.slow


def test_it_does_as_well_as_dflash_and_eval_measures_what_the_package_does(
    smollm2, smollm2_run, smollm2_dflash2_run, tmp_path, monkeypatch, report
):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)  # The package's statistics assume a GPU.
    unseen = tmp_path / "chat.jsonl"
    unseen.write_bytes(b"".join(EXAMPLES.read_bytes().splitlines(keepends=True)[-16:]))
    options = {
        "target": smollm2,
        "data": unseen,
        "batch": 16,
        "max_new_tokens": 64,
        "device": "cpu",
        "precision": "fp32",
    }
    first, second = (
        json.loads(run("draftsmith", "eval", "--json", "--no-baseline", drafter=folder / "drafter", **options))[
            "acceptance_length"
        ]
        for folder in (smollm2_run, smollm2_dflash2_run)
    )
    tokenizer, target = AutoTokenizer.from_pretrained(smollm2), load_target(smollm2)
    drafter, lengths = load_drafter(smollm2_dflash2_run / "drafter"), []
    for messages in read_conversations(unseen):
        prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, return_tensors="pt")[
            "input_ids"
        ]
        lengths += dflash_generate(
            drafter, target, prompt, 64, [tokenizer.eos_token_id], return_stats=True
        ).acceptance_lengths
    report(f"DFlash {first:.3f}, DFlash 2 {second:.3f}, which in the package is {sum(lengths) / len(lengths):.3f}")
    assert second >= first
    assert second == pytest.approx(sum(lengths) / len(lengths), rel=0.02)


def test_speculators_loads_it_and_we_load_what_either_package_saves(smollm2, smollm2_dflash2_run, tmp_path):
    from speculators import SpeculatorModel

    drafter = smollm2_dflash2_run / "drafter"
    export(drafter, "speculators", tmp_path / "ours", target=smollm2)
    model = SpeculatorModel.from_pretrained(tmp_path / "ours")
    assert type(model).__name__ == "DFlash2DraftModel"
    model.save_pretrained(tmp_path / "speculators")
    load_drafter(drafter).save_pretrained(tmp_path / "dflash")
    for name in ("speculators", "dflash"):
        export(tmp_path / name, "hf", tmp_path / f"from-{name}", target=smollm2)
        again = load_file(tmp_path / f"from-{name}" / "model.safetensors")
        torch.testing.assert_close(again, load_file(drafter / "model.safetensors"), rtol=0, atol=0)
        assert (tmp_path / f"from-{name}" / "config.json").read_text() == (drafter / "config.json").read_text()
