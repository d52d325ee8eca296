"""vLLM and llama.cpp accept as many of a drafter's tokens as `draftsmith eval` does, run as `draftsmith export` says.

A mistake in an export leaves the text right, and a weak drafter's acceptance nearly as it was. So the mistakes are put
into drafters that know a tiny target's answers by heart.
"""

import dataclasses
import functools
import json
import shutil
import struct
from pathlib import Path

import pytest
from chat_target import read_conversations
from drafters import drafter_config, save_random_drafter
from memorised_target import FAMILIES, save_memorised_family
from programs import EXAMPLES, export, run, train
from safetensors.torch import load, save_file
from servers import LlamaServer, decode_with_vllm, llama_cpp_arguments, target_to_gguf, vllm_settings
from transformers import AutoConfig, AutoTokenizer

TOLERANCE = 0.03
BY_HEART = {"batch_tokens": 260, "anchor_rate": 0.15, "lr": 3e-3, "noise": 0, "held_out": 0, "keep_checkpoints": 0}
BY_HEART |= {"recipe": "paper", "taps": [1, 3], "device": "cpu", "precision": "fp32"}

pytestmark = pytest.mark.slow


@dataclasses.dataclass
class Case:
    target: Path
    target_gguf: Path
    drafter: Path
    data: Path
    new_tokens: int
    vllm_dtype: str

    @functools.cached_property
    def prompts(self):
        questions = [messages[:-1] for messages in read_conversations(self.data)]
        tokenizer = AutoTokenizer.from_pretrained(self.target)
        return tokenizer.apply_chat_template(questions, add_generation_prompt=True, return_dict=False)

    @functools.cached_property
    def ours(self):
        options = {"limit": len(self.prompts), "max_new_tokens": self.new_tokens, "device": "cpu", "precision": "fp32"}
        printed = run(
            "draftsmith", "eval", "--json", target=self.target, drafter=self.drafter, data=self.data, **options
        )
        return json.loads(printed)["acceptance_length"]

    def command(self, layout, server, scratch):
        return export(self.drafter, layout, scratch / "drafter", target=self.target)["commands"][server]

    def in_vllm(self, command, scratch):
        settings = vllm_settings(command) | {"dtype": self.vllm_dtype}
        return decode_with_vllm(settings, self.prompts, self.new_tokens, scratch)

    def in_llama_cpp(self, program, command, scratch):
        with LlamaServer(program, llama_cpp_arguments(command, self.target_gguf), scratch / "log") as server:
            return server.decode(self.prompts, self.new_tokens)

    def agrees_with(self, decoded, report):
        difference = decoded.acceptance_length / self.ours - 1
        report(f"acceptance length {decoded.acceptance_length:.3f}, ours {self.ours:.3f} ({difference:+.1%})")
        return abs(difference) <= TOLERANCE


def case_by_heart(memorised, out, **options):
    target, data = memorised / "target", memorised / "chat.jsonl"
    train(out, target=target, data=data, **BY_HEART, **options)
    # On a CPU, vLLM runs a qwen3_5 only in BF16.
    case = Case(target, memorised / "target.gguf", out / "drafter", data, 96, "bfloat16")
    assert case.ours > 5
    return case


@pytest.fixture(scope="module")
def full(memorised, tmp_path_factory):
    """Its block is longer than the 16 that readers assume."""
    return case_by_heart(memorised, tmp_path_factory.mktemp("full"), layers=2, block_size=20, steps=300)


@pytest.fixture(scope="module")
def sliding(memorised, tmp_path_factory):
    """From the usual start a drafter learns to look at its context alone, and loses only 1% without the later slots of
    its block. This one starts with its attention spread evenly, and comes to rely on them.

    It has one layer, since on a CPU vLLM applies the first layer's k_norm to every layer's context. Only norms that
    stay near their start of 1 hide that.
    """
    start = tmp_path_factory.mktemp("start")
    shape = {"taps": [1, 3], "intermediate": 384, "heads": (8, 4, 32), "block_size": 12, "rope_theta": 1e7}
    target = AutoConfig.from_pretrained(memorised / "target")
    save_random_drafter(start, drafter_config(target, **shape, layer_types=["sliding"], window=24, causal=False))
    weights = load((start / "model.safetensors").read_bytes())
    weights |= {name: 0.02 * weight for name, weight in weights.items() if "q_norm" in name or "k_norm" in name}
    save_file(weights, start / "model.safetensors")
    return case_by_heart(memorised, tmp_path_factory.mktemp("sliding"), init=start, steps=500)


@pytest.fixture(scope="module")
def of_family(tmp_path_factory):
    @functools.cache
    def make(name):
        folder, conversations = tmp_path_factory.mktemp(name), read_conversations(EXAMPLES)
        save_memorised_family(name, folder / "target", folder / "chat.jsonl", conversations, rows=4, answer_tokens=100)
        target_to_gguf(folder / "target", folder / "target.gguf")
        return case_by_heart(folder, folder / "run", layers=1, block_size=12, steps=200)

    return make


@pytest.fixture(scope="module")
def real(smollm2, smollm2_gguf, smollm2_run, tmp_path_factory):
    unseen = tmp_path_factory.mktemp("unseen") / "chat.jsonl"
    unseen.write_bytes(b"".join(EXAMPLES.read_bytes().splitlines(keepends=True)[-8:]))
    return Case(smollm2, smollm2_gguf, smollm2_run / "drafter", unseen, 64, "float32")


@pytest.fixture(scope="module")
def dflash2(real, smollm2_dflash2_run):
    """On a CPU only llama.cpp runs it."""
    return dataclasses.replace(real, drafter=smollm2_dflash2_run / "drafter")


@pytest.fixture(scope="module")
def dspark(memorised, tmp_path_factory):
    """On a CPU only llama.cpp runs it. It has learnt its answers only in part, and relies on its Markov head."""
    return case_by_heart(
        memorised, tmp_path_factory.mktemp("dspark"), arch="dspark", layers=1, block_size=12, steps=120
    )


@pytest.fixture(scope="module")
def dspark_from_dflash(memorised, full, tmp_path_factory):
    """Its anchor's row drafts nothing."""
    out, target, data = tmp_path_factory.mktemp("extended"), memorised / "target", memorised / "chat.jsonl"
    train(out, target=target, data=data, **BY_HEART | {"lr": 5e-4}, init=full.drafter, arch="dspark", steps=20)
    return dataclasses.replace(full, drafter=out / "drafter")


@pytest.fixture(scope="module")
def fast(real, smollm2, tmp_path_factory):
    """`--recipe fast` with its five layers, cut short."""
    out = tmp_path_factory.mktemp("fast")
    train(out, target=smollm2, data=EXAMPLES, recipe="fast", steps=120, keep_checkpoints=0, device="cpu")
    return dataclasses.replace(real, drafter=out / "drafter")


@pytest.fixture
def case(request, of_family):
    return of_family(request.param) if request.param in FAMILIES else request.getfixturevalue(request.param)


@pytest.mark.parametrize("case", ["full", "sliding", "real", *FAMILIES], indirect=True)
@pytest.mark.parametrize("layout", ["hf", "speculators"])
def test_vllm_agrees(case, layout, tmp_path, report):
    assert case.agrees_with(case.in_vllm(case.command(layout, "vLLM", tmp_path), tmp_path), report)


@pytest.mark.parametrize(
    "case",
    ["full", "sliding", "real", "dflash2", "dspark", "dspark_from_dflash", "fast", *FAMILIES],
    indirect=True,
)
def test_llama_cpp_agrees(case, llama_server, tmp_path, report):
    command = case.command("gguf", "llama.cpp", tmp_path)
    assert case.agrees_with(case.in_llama_cpp(llama_server, command, tmp_path), report)


def assert_only_acceptance_falls(case, decoded, report):
    tokenizer = AutoTokenizer.from_pretrained(case.target)
    known = [tokenizer.encode(messages[-1]["content"]) for messages in read_conversations(case.data)]
    assert decoded.answers == [answer[: case.new_tokens] for answer in known]
    assert not case.agrees_with(decoded, report)
    assert decoded.acceptance_length < case.ours


def copy_partial_rotary_factor(config):
    config["rope_parameters"]["partial_rotary_factor"] = 0.25


def count_layers_as_z_lab_does(config):
    config["aux_hidden_state_layer_ids"] = [layer - 1 for layer in config["aux_hidden_state_layer_ids"]]


def leave_out_is_causal(config):
    del config["is_causal"]


def leave_out_rope(config):
    del config["rope_theta"], config["rope_parameters"]


@pytest.mark.parametrize(
    ("case", "layout", "mistake"),
    [
        ("full", "hf", copy_partial_rotary_factor),
        ("full", "speculators", count_layers_as_z_lab_does),
        ("sliding", "hf", leave_out_is_causal),
        ("full", "hf", leave_out_rope),
    ],
    indirect=["case"],
)
def test_a_mistaken_config_shows_in_vllm(case, layout, mistake, tmp_path, report):
    command = case.command(layout, "vLLM", tmp_path)
    file = tmp_path / "drafter" / "config.json"
    config = json.loads(file.read_text())
    mistake(config)
    file.write_text(json.dumps(config))
    assert_only_acceptance_falls(case, case.in_vllm(command, tmp_path), report)


def without(key):
    """No reader knows a key in capitals."""
    return key + b"\4\0\0\0", key.upper() + b"\4\0\0\0"


def layer_ids(*ids):
    return b"target_layers" + struct.pack("<IIQ2i", 9, 5, 2, *ids)


# By name: the drafter, and the bytes of its GGUF file that are replaced.
GGUF_MISTAKES = {
    "layers_counted_as_z_lab_does": ("full", layer_ids(2, 4), layer_ids(1, 3)),
    "causal": ("sliding", b"attention.causal\7\0\0\0\0", b"attention.causal\7\0\0\0\1"),
    "no_window": ("sliding", *without(b"attention.sliding_window")),
    "no_rope": ("full", b"rope.freq_base", b"ROPE.FREQ_BASE"),
    "no_block_size": ("full", *without(b"block_size")),
}


@pytest.mark.parametrize(("case", "right", "wrong"), GGUF_MISTAKES.values(), ids=GGUF_MISTAKES, indirect=["case"])
def test_a_mistaken_gguf_shows_in_llama_cpp(case, right, wrong, llama_server, tmp_path, report):
    command = case.command("gguf", "llama.cpp", tmp_path)
    content = (tmp_path / "drafter").read_bytes()
    assert content.count(right) == 1
    (tmp_path / "drafter").write_bytes(content.replace(right, wrong))
    assert_only_acceptance_falls(case, case.in_llama_cpp(llama_server, command, tmp_path), report)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("candidate_selector.predecessor_codebook", "candidate_selector.successor_codebook"),
        ("layers.0.attention_conv.kernel_projection.weight", "layers.1.attention_conv.kernel_projection.weight"),
    ],
    ids=["codebooks", "convolutions"],
)
def test_swapped_dflash2_tensors_show_in_llama_cpp(first, second, dflash2, llama_server, tmp_path, report):
    swapped = dataclasses.replace(dflash2, drafter=shutil.copytree(dflash2.drafter, tmp_path / "swapped"))
    weights = load((swapped.drafter / "model.safetensors").read_bytes())
    save_file(weights | {first: weights[second], second: weights[first]}, swapped.drafter / "model.safetensors")
    command = swapped.command("gguf", "llama.cpp", tmp_path)
    assert not dflash2.agrees_with(swapped.in_llama_cpp(llama_server, command, tmp_path), report)


def test_swapped_markov_matrices_show_in_llama_cpp(dspark, llama_server, tmp_path, report):
    swapped = dataclasses.replace(dspark, drafter=shutil.copytree(dspark.drafter, tmp_path / "swapped"))
    weights = load((swapped.drafter / "model.safetensors").read_bytes())
    first, second = (f"markov_head.markov_w{index}.weight" for index in (1, 2))
    save_file(weights | {first: weights[second], second: weights[first]}, swapped.drafter / "model.safetensors")
    command = swapped.command("gguf", "llama.cpp", tmp_path)
    assert not dspark.agrees_with(swapped.in_llama_cpp(llama_server, command, tmp_path), report)


def test_leaving_out_the_count_of_draft_tokens_shows_in_llama_cpp(sliding, llama_server, tmp_path, report):
    command = sliding.command("gguf", "llama.cpp", tmp_path).removesuffix(" --spec-draft-n-max 11")
    assert_only_acceptance_falls(sliding, sliding.in_llama_cpp(llama_server, command, tmp_path), report)
