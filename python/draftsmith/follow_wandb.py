#!/usr/bin/env python3
"""Sends a run's metrics to Weights & Biases as they are written, and ends when the run has finished.

Start it before, during or after `draftsmith train`, and restart it at any time: it resumes where it stopped.
"""

import argparse
import json
import sys
import time
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

POLL_SECONDS = 1


def follow(folder: Path) -> Iterator[dict[str, Any]]:
    """Yields each complete metrics line. If a resumed run truncates the file, starts again from the first line."""
    start, last = 0, b""
    while True:
        finished = (folder / "summary.json").exists()
        with (folder / "metrics.jsonl").open("rb") as file:
            file.seek(start)
            if file.read(len(last)) != last:
                start, last = file.seek(0), b""
            while (line := file.readline()).endswith(b"\n"):
                start, last = start + len(last), line
                try:
                    yield json.loads(line)
                except ValueError:
                    print(f"skipped a line of {file.name} that is not JSON", file=sys.stderr)
        if finished:
            return
        time.sleep(POLL_SECONDS)


def scalars(row: dict[str, Any]) -> dict[str, float]:
    values = {key: value for key, value in row.items() if isinstance(value, int | float) and key != "step"}
    by_slot = enumerate(row.get("eval_acceptance_by_slot", []), start=1)
    return values | {f"eval_by_slot/{slot:02}": share for slot, share in by_slot}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the run's --out")
    parser.add_argument("--project", default="draftsmith")
    parser.add_argument("--entity")
    parser.add_argument("--name", help="the folder's name by default")
    arguments = parser.parse_args()
    try:
        import wandb
    except ImportError:
        parser.error("the W&B client is missing: run `pip install wandb`, then `wandb login`")

    folder = arguments.folder.resolve()
    if not (folder / "metrics.jsonl").exists():
        print(f"waiting for a run to start in {folder}", file=sys.stderr)
    while not (folder / "metrics.jsonl").exists():
        time.sleep(POLL_SECONDS)
    if not (id_file := folder / "wandb-id").exists():
        id_file.write_text(uuid.uuid4().hex)
    with wandb.init(
        project=arguments.project,
        entity=arguments.entity,
        name=arguments.name or folder.name,
        id=id_file.read_text().strip(),
        resume="allow",
        dir=folder,
        config=tomllib.loads((folder / "config.toml").read_text(encoding="utf-8-sig")),
    ) as run:
        next_step = run.step
        for row in follow(folder):
            if row["step"] >= next_step:
                run.log(scalars(row), step=row["step"], commit=True)
                next_step = row["step"] + 1


if __name__ == "__main__":
    main()
