"""TensorBoard reads a run's events, and the W&B client records what the follower sends."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from programs import EXAMPLES, ROOT, command_line, read_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

STEPS = 12


def wait_for(condition):
    while not condition():
        time.sleep(0.02)


@pytest.fixture(scope="module")
def run(smollm2, tmp_path_factory):
    """A run that is killed past its checkpoint and resumed, with the follower beside it from before its start."""
    out = tmp_path_factory.mktemp("tracked") / "run"
    follow = [sys.executable, ROOT / "python" / "draftsmith" / "follow_wandb.py", out]
    options = {"target": smollm2, "data": EXAMPLES, "layers": 1, "taps": [1, 2], "block_size": 4, "held_out": 2}
    options |= {"steps": STEPS, "batch_tokens": 400, "checkpoint_every": 5, "eval_every": 4, "device": "cpu"}
    train = command_line("draftsmith", "train", out=out, **options)
    private = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(out.parent)}
    with subprocess.Popen(follow, env=os.environ | private) as follower:
        try:
            with subprocess.Popen(train) as first:
                wait_for(lambda: first.poll() is not None or len(read_metrics(out)) >= 8)
                first.send_signal(signal.SIGSTOP)
                wait_for(lambda: follower.poll() is not None or list(out.glob("wandb/*/*.wandb")))
                time.sleep(3)  # For the follower to send the steps that the kill will take back.
                first.kill()
            assert first.returncode == -signal.SIGKILL
            subprocess.run(train, check=True)
            assert follower.wait(timeout=120) == 0
        finally:
            follower.kill()
    return out


def test_tensorboard_reads_each_step_once(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    rows = read_metrics(run)
    for tag, key in {"train/loss": "loss", "eval/acceptance_length": "eval_acceptance_length"}.items():
        expected = {row["step"]: row[key] for row in rows if key in row}
        assert [event.step for event in events.Scalars(tag)] == list(expected)
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(list(expected.values()))
    assert events.Scalars("eval_by_slot/01")[-1].value == pytest.approx(rows[-1]["eval_acceptance_by_slot"][0])


def read_records(file):
    """After a 7-byte header, blocks of 32 KiB hold pieces: a checksum, a length, a kind, and the bytes."""
    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) < 7:
            at += left
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # Whole, or the last piece.
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb_records_each_step_once(run):
    (file,) = run.glob("wandb/offline-run-*/*.wandb")
    records = list(read_records(file))
    history = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    assert [(row["_step"], row["loss"]) for row in history] == [(row["step"], row["loss"]) for row in read_metrics(run)]
    assert len(history) == STEPS and "eval_by_slot/03" in history[-1]
    (start,) = (record.run for record in records if record.HasField("run"))
    assert {item.key: item.value_json for item in start.config.update}["block-size"] == "4"
