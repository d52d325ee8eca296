"""`--data hf://datasets/...` gives the rows that the `datasets` package loads from the same mock hub."""

import io
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import scan_cache_dir
from mock_dataset_hub import serving
from programs import run

CARD = """---
configs:
- config_name: en
  default: true
  data_files:
  - split: train
    path: en/train-*
  - split: test
    path: [en/held.parquet]
- config_name: fr
  data_dir: fr
- config_name: all
  data_files: "*/train-*.parquet"
---
"""
LAYOUTS = {
    "acme/carded": [
        "en/train-1.parquet",
        "en/train-0.parquet",
        "en/held.parquet",
        "fr/train-0.parquet",
        "fr/dev.parquet",
    ],
    "acme/sharded": ["data/train-00000-of-00001.parquet", "data/test_sft-00000-of-00001.parquet", "train.parquet"],
    "acme/folders": ["train/a.jsonl", "train/deep/b.jsonl", "my_eval/train.jsonl", "other.jsonl"],
    "acme/named": ["chat-train.jsonl", "train2.jsonl", "valid.jsonl", "contest.jsonl", ".hidden/train.jsonl"],
    "acme/flat": ["b.jsonl", "a.jsonl", "deep/c.jsonl", "index.csv", "__pycache__/d.jsonl"],
}
# Each case has the repository, our suffix, and the config and split as `load_dataset` takes them.
CASES = [
    ("acme/carded", "", None, "train"),
    ("acme/carded", ":test", None, "test"),
    ("acme/carded", ":fr", "fr", "train"),
    ("acme/carded", ":fr:validation", "fr", "validation"),
    ("acme/carded", "@main:all", "all", "train"),
    ("acme/sharded", "", None, "train"),
    ("acme/sharded", ":test_sft", None, "test_sft"),
    ("acme/folders", "", None, "train"),
    ("acme/folders", ":test", None, "test"),
    ("acme/named", "", None, "train"),
    ("acme/named", ":validation", None, "validation"),
    ("acme/flat", "", None, "train"),
]
LOAD = """
import json, sys, datasets
cases = json.loads(sys.argv[1])
loaded = [datasets.load_dataset(name, config, split=split) for name, _, config, split in cases]
print(json.dumps([list(rows["prompt"]) for rows in loaded]))
"""


def content_of(name):
    rows = [{"prompt": f"{name} {row}", "completion": "At six."} for row in range(2)]
    if not name.endswith(".parquet"):
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    table = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), table)
    return table.getvalue()


@pytest.fixture(scope="module")
def hub():
    repositories = {name: {file: content_of(file) for file in files} for name, files in LAYOUTS.items()}
    repositories["acme/carded"]["README.md"] = CARD.encode()
    with serving(repositories) as address:
        yield address


@pytest.fixture(scope="module")
def theirs(hub, tmp_path_factory):
    """The package reads its endpoint when it is imported, so it runs in a process of its own."""
    variables = {
        "HF_ENDPOINT": hub,
        "HF_HOME": str(tmp_path_factory.mktemp("theirs")),
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }
    command = [sys.executable, "-c", LOAD, json.dumps(CASES)]
    printed = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True).stdout
    return dict(zip(CASES, json.loads(printed), strict=True))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0] + case[1])
def test_rows_are_those_of_datasets(case, hub, theirs, smollm2, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    data = f"hf://datasets/{case[0]}{case[1]}"
    shown = json.loads(run("draftsmith", "prepare", "--json", target=smollm2, data=data, show=99))["shown"]
    assert len(shown) == len(theirs[case])
    for sample, prompt in zip(shown, theirs[case], strict=True):
        assert f"user\\n{prompt}<" in json.dumps(sample["parts"])
    scan = scan_cache_dir(tmp_path)
    assert scan.warnings == [] and [repository.repo_id for repository in scan.repos] == [case[0]]


def test_regenerate_records_the_commit(hub, smollm2, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    out = tmp_path / "own.jsonl"
    run("draftsmith", "regenerate", target=smollm2, data="hf://datasets/acme/flat", out=out, limit=1, max_new_tokens=2)
    (revision,) = next(iter(scan_cache_dir(tmp_path).repos)).revisions
    assert list(json.loads(out.read_text())["regenerated"]["commits"].values()) == [revision.commit_hash]
