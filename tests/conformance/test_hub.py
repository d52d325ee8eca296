"""The model cache is shared with huggingface_hub, both ways."""

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from programs import EXAMPLES, run
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def train_one_step(out):
    run("draftsmith", "train", target=MODEL, data=EXAMPLES, out=out, steps=1, layers=1, batch_tokens=256, held_out=4)


def blobs(cache):
    return {blob.name: (blob.stat().st_ino, blob.stat().st_mtime_ns) for blob in cache.glob("models--*/blobs/*")}


def test_huggingface_hub_reuses_our_download(cache, tmp_path):
    train_one_step(tmp_path / "run")
    ours = blobs(cache)

    scan = scan_cache_dir(cache)
    assert scan.warnings == []
    (repository,) = scan.repos
    assert sorted(file.file_name for file in repository.refs["main"].files) == FILES
    assert AutoTokenizer.from_pretrained(MODEL, cache_dir=cache, local_files_only=True).chat_template
    AutoModelForCausalLM.from_pretrained(MODEL, cache_dir=cache, local_files_only=True)

    # Without the links, huggingface_hub finds a blob only if it would have given it the same name.
    for name in FILES:
        (repository.refs["main"].snapshot_path / name).unlink()
        hf_hub_download(MODEL, name, cache_dir=cache)
    assert blobs(cache) == ours


def test_we_reuse_the_download_of_huggingface_hub(cache, tmp_path, monkeypatch):
    snapshot_download(MODEL, allow_patterns=FILES, cache_dir=cache)
    theirs = blobs(cache)
    assert len(theirs) == len(FILES)

    train_one_step(tmp_path / "online")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    train_one_step(tmp_path / "offline")
    assert blobs(cache) == theirs
