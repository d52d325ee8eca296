"""Drafters are trained from the hidden states that vLLM and the speculators package write, by the printed commands."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import servers
import torch
import transformers
from hs_connectors.fp8_utils import quantize_tensor_to_fp8
from programs import EXAMPLES, SMALL_DEFAULT_RUN, command_line, run, train
from safetensors.torch import load_file, save_file

TINY_RUN = {"layers": 1, "block_size": 8, "batch_tokens": 512, "held_out": 0, "noise": 0, "device": "cpu"}


def printed_commands(config, scratch):
    """Of the refusal of a model with this config and an unknown type."""
    (scratch / "unknown").mkdir()
    (scratch / "unknown" / "config.json").write_text(json.dumps(config | {"model_type": "new_kind"}))
    words = command_line("draftsmith", "train", target=scratch / "unknown", data=EXAMPLES, out=scratch / "no")
    refusal = subprocess.run(words, capture_output=True, text=True, check=False)
    assert refusal.returncode == 2
    return re.findall(r"^ +`(.*)`$", refusal.stderr, re.MULTILINE)


def write_states(model, rows, scratch):
    """Follows the printed commands up to the last, and returns its --taps."""
    (scratch / "own.jsonl").write_bytes(b"".join(rows))
    commands = printed_commands(json.loads((model / "config.json").read_text()), scratch)
    serve, rename, prepare, generate, training = (command.replace("MODEL", str(model)) for command in commands)
    serve = serve.replace('"requests"', json.dumps(str(scratch / "requests")))
    subprocess.run(rename, shell=True, cwd=scratch, check=True)
    with servers.VllmServer(serve, "float32", scratch / "vllm.log") as server:
        # The test's server has a shorter context than the model. speculators waits ten seconds for each file, which a
        # slow CPU exceeds with a whole batch of requests.
        for command in (prepare + " --seq-length 512", generate + " --concurrency 2"):
            words = shlex.split(command.replace("http://127.0.0.1:8000", server.url))
            subprocess.run([sys.executable, "-m", *words], cwd=scratch, check=True, timeout=600)
    words = shlex.split(training)
    return words[words.index("--taps") + 1]


@pytest.fixture(scope="module")
def written(smollm2, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("states")
    return scratch, write_states(smollm2, EXAMPLES.read_bytes().splitlines(keepends=True)[:160], scratch)


@pytest.mark.slow
def test_a_drafter_learns_from_them_as_it_does_online(smollm2, written, tmp_path, report):
    scratch, taps = written
    options = SMALL_DEFAULT_RUN | {"target": smollm2, "data": scratch / "dataset", "taps": taps}
    options |= {"steps": 100, "device": "cpu"}
    online, _ = train(tmp_path / "online", **options)
    stored, _ = train(tmp_path / "stored", **options, features=scratch / "states")
    lengths = [summary["eval_acceptance_length"] for summary in (stored, online)]
    report(f"acceptance length {lengths[0]:.3f} from the files, {lengths[1]:.3f} online")
    assert lengths[1] > 1.1
    assert lengths[0] == pytest.approx(lengths[1], rel=0.02)


def test_the_conversations_and_the_last_layer_serve_too_also_in_fp8(smollm2, written, tmp_path, report):
    scratch, taps = written
    (tmp_path / "fp8").mkdir()
    for file in (scratch / "states").glob("*.safetensors"):
        tensors = load_file(file)
        tensors["hidden_states"], tensors["hidden_states_scales"] = quantize_tensor_to_fp8(tensors["hidden_states"])
        save_file(tensors, tmp_path / "fp8" / file.name)
    # vLLM splits a blank line before a digit in two, unlike SmolLM2's tokenizer.json, so such rows would be refused.
    rows = [row for row in (scratch / "own.jsonl").open() if not re.search(r"\\n\\n\d", row)]
    (tmp_path / "alike.jsonl").write_text("".join(rows[:16]))
    options = TINY_RUN | {"target": smollm2, "data": tmp_path / "alike.jsonl", "taps": taps, "loss": "kl", "steps": 1}
    options |= {"precision": "fp32"}
    (online,) = train(tmp_path / "online", **options)[1]
    (stored,) = train(tmp_path / "stored", **options, features=scratch / "states")[1]
    (in_fp8,) = train(tmp_path / "in-fp8", **options, features=tmp_path / "fp8")[1]
    report(f"first KL loss {online:.4f} online, {stored:.4f} from the files, {in_fp8:.4f} in FP8")
    assert stored == pytest.approx(online, rel=2**-8)
    assert in_fp8 == pytest.approx(online, rel=2**-4)


# vLLM cannot tap a Gemma 3, so transformers computes these states.
def test_a_drafter_for_gemma3_learns_its_first_choices(smollm2, tmp_path, report):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Gemma3TextConfig(vocab_size=512, num_hidden_layers=4, head_dim=32, **sizes)
    model = transformers.Gemma3ForCausalLM(config).eval()
    # Without the offset of one, these weights would give other first choices.
    model.model.norm.weight.data.normal_(-0.5, 0.5)
    model.save_pretrained(tmp_path / "gemma3")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm2 / name, tmp_path / "gemma3")
    states = []
    for layer in (0, 2, 3):
        model.model.layers[layer].register_forward_hook(lambda _, __, out: states.append(out[0]))
    (tmp_path / "states").mkdir()
    with torch.no_grad(), (tmp_path / "ids.jsonl").open("w") as rows:
        for row in range(16):
            ids = model.generate(torch.randint(20, 512, (1, 6)), max_new_tokens=24, do_sample=False, eos_token_id=None)
            states.clear()
            model(ids)
            tensors = {"token_ids": ids[0], "hidden_states": torch.stack(states, 1)}
            save_file(tensors, tmp_path / "states" / f"hs_{row}.safetensors")
            print(json.dumps({"input_ids": ids[0].tolist(), "loss_mask": [0] * 6 + [1] * 24}), file=rows)
    options = TINY_RUN | {"target": tmp_path / "gemma3", "features": tmp_path / "states", "taps": [0, 2]}
    options |= {"data": tmp_path / "ids.jsonl", "steps": 40, "precision": "fp32"}
    _, losses = train(tmp_path / "run", **options)
    _, with_teacher = train(tmp_path / "teacher", **options, labels="teacher")
    report(f"loss {losses[0]:.3f} to {losses[-1]:.3f}; with teacher labels {with_teacher[0]:.3f} at first")
    assert losses[-1] < 0.9 * losses[0]
    assert with_teacher[0] == pytest.approx(losses[0], rel=1e-3)
    run("draftsmith", "export", drafter=tmp_path / "run" / "drafter", format="speculators", out=tmp_path / "exported")
    assert json.loads((tmp_path / "run/drafter/config.json").read_text())["dflash_config"]["input_embedding_scale"] == 1
