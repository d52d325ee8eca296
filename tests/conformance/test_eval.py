"""`eval` agrees with real servers for each count of draft tokens, and `eval --endpoint` gives their own figures."""

import json
import re
import shutil

import pytest
import torch
from chat_target import read_conversations
from mtp_heads import MtpHead
from programs import EXAMPLES, export, run
from safetensors.torch import load_file, save_file
from servers import LlamaServer, VllmServer, convert_to_gguf, llama_cpp_arguments
from targets import load_target
from transformers import AutoTokenizer

TOLERANCE = 0.03
pytestmark = pytest.mark.slow


def evaluate(*switches, **options):
    options = {"device": "cpu", "precision": "fp32", "max_new_tokens": 64} | options
    return json.loads(run("draftsmith", "eval", "--json", *switches, **options))


def printed_command(ours, program):
    """The verdict's command for one server. Without a baseline, the verdict takes the drafter as it was measured."""
    return next(line for line in ours["verdict"]["commands"].splitlines() if line.startswith(program))


def assert_agrees(ours, served, report):
    """Greedy texts are the same in both, and sampled ones are other draws."""
    low, high = ours["acceptance_interval"] if ours["temperature"] > 0 else (0, 0)
    report(
        f"{served['server']} {served['acceptance_length']:.3f}, ours {ours['acceptance_length']:.3f}"
        f" ± {(high - low) / 2:.3f}"
    )
    assert (served["draft_tokens"], served["other_tokens"]) == (ours["draft_tokens"], 0)
    assert served["acceptance_length"] == pytest.approx(ours["acceptance_length"], rel=TOLERANCE, abs=(high - low) / 2)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    file = tmp_path_factory.mktemp("unseen") / "chat.jsonl"
    file.write_bytes(b"".join(EXAMPLES.read_bytes().splitlines(keepends=True)[-16:] * 2))
    return file


@pytest.mark.parametrize("count", [2, 7])
def test_llama_cpp_agrees_and_its_own_figure_is_reported(
    count, smollm2, smollm2_gguf, smollm2_run, llama_server, unseen, tmp_path, report
):
    drafter = shutil.copytree(smollm2_run / "drafter", tmp_path / "drafter")
    prompts = {"data": unseen, "limit": 16}
    ours = evaluate("--no-baseline", target=smollm2, drafter=drafter, draft_tokens=count, batch=16, **prompts)
    export(drafter, "gguf", tmp_path / "drafter.gguf", target=smollm2)
    arguments = llama_cpp_arguments(printed_command(ours, "llama-server"), smollm2_gguf)
    with LlamaServer(llama_server, [*arguments, "--metrics"], tmp_path / "log") as server:
        served = evaluate(endpoint=server.url, **prompts)
        counters = dict(re.findall(r"^llamacpp:spec_decode_num_(\w+)_total (\d+)$", server.read("/metrics"), re.M))
    assert served["acceptance_length"] == pytest.approx(1 + int(counters["accepted_tokens"]) / int(counters["drafts"]))
    assert_agrees(ours, served, report)


@pytest.mark.parametrize("count", [2, 7])
@pytest.mark.parametrize("drafts", ["greedy", "sampled"])
def test_vllm_agrees_at_a_temperature_and_its_own_figure_is_reported(
    count, drafts, smollm2, smollm2_run, unseen, tmp_path, report
):
    prompts = {"data": unseen, "limit": 32, "batch": 32, "temperature": 0.8}
    speculation = {"drafter": smollm2_run / "drafter", "draft_tokens": count, "drafts": drafts}
    ours = evaluate("--no-baseline", target=smollm2, **speculation, **prompts)
    with VllmServer(printed_command(ours, "vllm"), "float32", tmp_path / "log") as server:
        served = evaluate(endpoint=server.url, **prompts)
        counters = dict(re.findall(r"^vllm:spec_decode_num_(\w+)_total{.*} (\S+)$", server.read("/metrics"), re.M))
    assert served["acceptance_length"] == pytest.approx(
        1 + float(counters["accepted_tokens"]) / float(counters["drafts"])
    )
    assert_agrees(ours, served, report)


@pytest.fixture(scope="module")
def with_mtp_head(memorised, tmp_path_factory):
    """The memorised target, with a head that has learnt most of its answers."""
    folder = shutil.copytree(memorised / "target", tmp_path_factory.mktemp("mtp") / "target")
    conversations = read_conversations(memorised / "chat.jsonl")
    texts = AutoTokenizer.from_pretrained(folder).apply_chat_template(conversations, return_dict=False)
    torch.manual_seed(0)
    head = MtpHead(load_target(folder))
    head.learn([torch.tensor(text) for text in texts], steps=25)
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(weights | head.stored_tensors(), folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"mtp_num_hidden_layers": 1}))
    convert_to_gguf(folder, folder.with_suffix(".gguf"), "--outtype", "f32")
    return folder


@pytest.mark.parametrize("count", [2, 5])
def test_llama_cpp_accepts_the_mtp_heads_drafts_at_our_rate(
    count, with_mtp_head, memorised, llama_server, tmp_path, report
):
    prompts = {"data": memorised / "chat.jsonl", "max_new_tokens": 96}
    ours = evaluate("--no-baseline", target=with_mtp_head, drafter="mtp", draft_tokens=count, **prompts)
    assert 2 < ours["acceptance_length"] < count + 0.95
    arguments = llama_cpp_arguments(printed_command(ours, "llama-server"), with_mtp_head.with_suffix(".gguf"))
    with LlamaServer(llama_server, arguments, tmp_path / "log") as server:
        assert_agrees(ours, evaluate(endpoint=server.url, **prompts), report)
