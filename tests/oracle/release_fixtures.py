"""Records what a released program stores and offers: python tests/oracle/release_fixtures.py PROGRAM FOLDER

The folder is frozen once it is committed. Run this for a new release, into a new folder.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
# Some files record the absolute path of the target, which the tests replace.
PROJECT = Path("/tmp/draftsmith-release")
TARGETS = ["llama", "llama3_rope", "qwen2", "qwen2_yarn", "qwen3", "qwen3_5", "qwen3_5_text"]

COMMON = "--target target --device cpu --precision fp32"
TRAIN = f"train {COMMON} --data chat.jsonl --no-target-check --eval-prompts 0"
HALVED = f"{TRAIN} --steps 12 --batch-tokens 200 --held-out 3 --eval-every 4"
STOPPED_RUNS = {
    "default": f"{HALVED} --layers 1",
    "paper": f"{HALVED} --layers 1 --recipe paper",
    "fine-tune": f"{HALVED} --init dflash2 --adapter adapter",
}
EXTRACT = f"extract {COMMON} --data chat.jsonl --adapter adapter --no-target-check --taps 2 --final-states"
EXTRACT += " --dtype fp8 --shard-size 0.00004 --out features"
REGENERATE = f"regenerate {COMMON} --data chat.jsonl --max-new-tokens 6 --seed 3 --temperature 0.7 --top-k 1"
REGENERATE += " --top-p 0.9 --chat-template target/chat_template.jinja --template-arg enable_thinking=false"
REGENERATE += " --out own.jsonl"

ONE_STEP = "--device cpu --precision fp32 --data ids.jsonl --no-target-check --eval-prompts 0 --steps 1 --mask-token 0"
IDENTITIES = [f"train --target models/{name} {ONE_STEP} --layers 1" for name in TARGETS] + [
    f"train --target models/llama {ONE_STEP} --layers 1 --random-weights",
    f"train --target models/qwen3 {ONE_STEP} --layers 1 --adapter fine-tunes/adapters/dora",
    f"train --target models/qwen2 {ONE_STEP} --layers 1 --adapter fine-tunes/adapters/biases_and_tokens",
    f"{TRAIN} --steps 1 --init fine-tunes/drafters/dflash",
    f"{TRAIN} --steps 1 --init fine-tunes/drafters/speculators --arch dflash2",
    f"{TRAIN} --epochs 1 --layer-types sliding,full --window 9 --causal --taps 0,3 --block-size 4 --held-out 2"
    " --drop-cut --map-role bot=assistant --template-arg enable_thinking=false --loss ce=0.1,tv=0.9 --labels teacher"
    " --optimizer adamw --lr 0.002 --warm-up 0.5 --weight-decay 0.1 --clip 2 --noise 0.3 --anchor-rate 0.3 --seed 7",
    f"{TRAIN} --steps 1 --layers 1 --adapter adapter --features whole-features",
]

BENCH = "--target target --device cpu --tokens 96 --document-length 48 --context 8 --batch 2 --steps 1 --profile"
DECODE = f"{COMMON} --data chat.jsonl --limit 4 --max-new-tokens 4"
JSON_COMMANDS = [
    "prepare --target target --data chat.jsonl --show 1 --dump dump.jsonl",
    f"train {COMMON} --data chat.jsonl --out keys --no-target-check --dry-run",
    f"train {COMMON} --data chat.jsonl --out keys --no-target-check --steps 1 --held-out 2 --eval-prompts 1",
    f"extract {COMMON} --data chat.jsonl --out keys-features --no-target-check",
    f"regenerate {DECODE} --out keys.jsonl",
    f"eval {DECODE} --drafter keys/drafter",
    "export --drafter keys/drafter --format hf --out keys-hf",
    "export --drafter keys/drafter --format gguf --out keys.gguf",
    *(f"bench {subject} {BENCH}" for subject in ("step", "kernels", "decode")),
    "doctor --device cpu",
]
JSON_FILES = ["dump.jsonl", "keys/metrics.jsonl", "keys/summary.json", "keys/drafter/eval.json"]
JSON_FILES += ["keys/drafter/config.json", "keys-features/manifest.json", "keys.jsonl"]


def start(command):
    environment = os.environ | {"DRAFTSMITH_CACHE": "cache"}
    return subprocess.Popen(
        [PROGRAM, *command.split()], cwd=PROJECT, env=environment, stdout=subprocess.PIPE, text=True
    )


def run(command):
    process = start(command)
    printed = process.communicate()[0]
    assert process.returncode == 0, command
    return printed


def make_project():
    """The same as the tests' Project, with the other fixture models beside it."""
    shutil.rmtree(PROJECT, ignore_errors=True)
    copies = {"models": "models", "fine-tunes": "fine-tunes", "target": "models/qwen3_5"}
    for name, source in (copies | {"adapter": "fine-tunes/adapters/vision", "dflash2": "learning"}).items():
        shutil.copytree(FIXTURES / source, PROJECT / name)
    for folder in ["target", *(f"models/{name}" for name in TARGETS)]:
        shutil.copytree(FIXTURES / "text/qwen-kind", PROJECT / folder, dirs_exist_ok=True)
    answer = {"role": "assistant", "content": "The water rises at six and falls again by noon."}
    rows = [{"messages": [{"role": "user", "content": f"Tide {row}?"}, answer]} for row in range(24)]
    (PROJECT / "chat.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (PROJECT / "ids.jsonl").write_text('{"input_ids": [5, 6, 7, 8, 9], "loss_mask": [0, 0, 1, 1, 1]}\n')


def metrics_of(name):
    file = PROJECT / name / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def stop_half_way(command, name):
    """A step takes milliseconds, so the run is repeated until the signal lands in step 6."""
    while len(metrics_of(name)) != 6:
        shutil.rmtree(PROJECT / name, ignore_errors=True)
        process = start(f"{command} --out {name}")
        while len(metrics_of(name)) < 5:
            time.sleep(0.0005)
        process.send_signal(signal.SIGTERM)
        process.communicate()


def record_runs(out):
    runs = {}
    for name, command in STOPPED_RUNS.items():
        stop_half_way(command, name)
        shutil.copytree(PROJECT / name, out / name, ignore=shutil.ignore_patterns(".*"))
        run(f"{command} --out {name}")
        steps = [{key: row[key] for key in ("loss", "eval_loss") if key in row} for row in metrics_of(name)]
        runs[name] = {"command": command, "steps": steps}
    shutil.copytree(PROJECT / "cache/tokens", out / "cache/tokens")
    return runs


def rows_with_input():
    """The release reads these rows without their `input`, so a later release makes other samples from them."""
    return [{"prompt": f"Tide {row}?", "input": "In May.", "response": "It rises at six."} for row in range(24)]


def rows_of_sessions():
    """Each row gives two samples, which the release puts in different steps."""
    answer = {"role": "assistant", "reasoning_content": "The moon.", "content": "At six."}
    questions = [{"role": "user", "content": f"{row}: " + "When does the tide rise? " * 3} for row in range(12)]
    return [{"messages": [question, answer, {"role": "user", "content": "And?"}, answer]} for question in questions]


def record_run_on(rows, out):
    (PROJECT / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = STOPPED_RUNS["default"].replace("chat.jsonl", "rows.jsonl")
    shutil.rmtree(PROJECT / "cache", ignore_errors=True)
    stop_half_way(command, out.name)
    shutil.copytree(PROJECT / out.name, out / "run", ignore=shutil.ignore_patterns(".*", "drafter", "tensorboard"))
    shutil.copytree(PROJECT / "cache/tokens", out / "cache/tokens")
    shutil.copy(PROJECT / "rows.jsonl", out)
    run(f"{command} --out {out.name}")
    steps = [{"loss": row["loss"]} for row in metrics_of(out.name)]
    (out / "record.json").write_text(json.dumps({"command": command, "steps": steps}, indent=1) + "\n")


def record_features(out):
    run(f"{EXTRACT} --shard 0/2")
    shutil.copytree(PROJECT / "features", out / "features", ignore=shutil.ignore_patterns(".*"))
    run(EXTRACT)
    shutil.copytree(PROJECT / "features", PROJECT / "whole-features")
    return {"command": EXTRACT}


def record_regenerated(out):
    """The output file ends in the middle of a row, as it would after a kill."""
    run(f"{REGENERATE} --limit 6")
    whole = (PROJECT / "own.jsonl").read_bytes()
    rows = whole.splitlines(keepends=True)
    (out / "own.jsonl").write_bytes(b"".join(rows[:3]) + rows[3][:90])
    (out / "own-whole.jsonl").write_bytes(whole)
    return {"command": f"{REGENERATE} --limit 6"}


def record_identity(index, command):
    run(f"{command} --out identity-{index}")
    summary = json.loads((PROJECT / f"identity-{index}/summary.json").read_text())
    return {"command": command, "settings": summary["settings"]}


def key_paths(value, prefix=""):
    """The JSON pointers of all keys. Only the first item of a list is visited."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else []
    paths = [path for key, item in items for path in key_paths(item, f"{prefix}/{key}")]
    return paths or [prefix]


def record_interface():
    commands = ["regenerate", "prepare", "extract", "train", "eval", "export", "doctor", "bench"]
    flags = {name: re.findall(r"^ +(?:-h, +)?(--[a-z-]+)", run(f"{name} --help"), re.MULTILINE) for name in commands}
    printed = {command: key_paths(json.loads(run(f"{command} --json"))) for command in JSON_COMMANDS}
    files = {name: key_paths(json.JSONDecoder().raw_decode((PROJECT / name).read_text())[0]) for name in JSON_FILES}
    defaults = (PROJECT / "keys/config.toml").read_text().splitlines()
    return {"flags": flags, "printed_keys": printed, "file_keys": files, "defaults": defaults}


def main(out):
    out.mkdir()
    make_project()
    record = {"project": str(PROJECT), "runs": record_runs(out), "extract": record_features(out)}
    record["regenerate"] = record_regenerated(out)
    record["identities"] = [record_identity(*entry) for entry in enumerate(IDENTITIES)]
    (out / "record.json").write_text(json.dumps(record | record_interface(), indent=1) + "\n")
    record_run_on(rows_with_input(), out / "with-input")
    record_run_on(rows_of_sessions(), out / "sessions")


if __name__ == "__main__":
    PROGRAM = Path(sys.argv[1]).resolve()
    main(Path(sys.argv[2]))
