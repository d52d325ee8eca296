"""Runs the built programs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples" / "smollm2-answers.jsonl"


def run(program, command, *switches, **options):
    """Returns standard output. `batch_tokens=8` gives `--batch-tokens 8`, and a list is joined with commas."""
    arguments = [str(Path(os.environ.get("DRAFTSMITH_BIN", ROOT / "build" / "bin")) / program), command, *switches]
    for name, value in options.items():
        arguments += ["--" + name.replace("_", "-"), ",".join(map(str, value if isinstance(value, list) else [value]))]
    result = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        pytest.fail(f"exit status {result.returncode} from: {' '.join(arguments)}", pytrace=False)
    return result.stdout


def train(out, **options):
    """The summary that `draftsmith train` prints, and each step's loss."""
    summary = json.loads(run("draftsmith", "train", "--json", out=out, **options))
    metrics = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in metrics] == list(range(1, options["steps"] + 1))
    return summary, [row["loss"] for row in metrics]
