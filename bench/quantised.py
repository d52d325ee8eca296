"""Measures drafters against a quantised target: trained on the original model, on that target, and on it in FP8.

Every drafter learns from its own target's greedy answers. The runs of one seed share their initial weights.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TEST_PROMPTS = 96
DECODING = ["--max-new-tokens", "128", "--max-length", "512", "--batch", str(TEST_PROMPTS), "--precision", "bf16"]
DRAFTER = ["--layers", "2", "--block-size", "8", "--batch-tokens", "840", "--anchor-rate", "0.2"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", help="the model before quantisation")
    parser.add_argument("quantised", nargs="+")
    parser.add_argument("--data", type=Path, default=ROOT / "examples" / "smollm2-answers.jsonl")
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "bin" / "draftsmith")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--jobs", type=int, default=4, help="runs at once")
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error("--seeds must be at least 2")
    return arguments


class Experiment:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        rows = arguments.data.read_bytes().splitlines(keepends=True)
        (scratch / "train.jsonl").write_bytes(b"".join(rows[:-TEST_PROMPTS]))
        (scratch / "test.jsonl").write_bytes(b"".join(rows[-TEST_PROMPTS:]))

    def call(self, *words: object) -> Any:
        command = [self.arguments.program, *map(str, words), "--json"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        return json.loads(result.stdout)

    def regenerate(self, target: str) -> Path:
        out = Path(tempfile.mkdtemp(dir=self.scratch)) / "own.jsonl"
        questions = self.scratch / "train.jsonl"
        self.call("regenerate", "--target", target, "--data", questions, "--out", out, "--temperature", 0, *DECODING)
        return out

    def train(self, target: str, answers: Path, precision: str) -> list[Path]:
        """Returns one drafter for each seed."""

        def with_seed(seed: int) -> Path:
            out = answers.with_name(f"{precision}-{seed}")
            run = ["--out", out, "--precision", precision, "--seed", seed, "--steps", self.arguments.steps]
            quick = ["--held-out", 0, "--eval-prompts", 0, "--keep-checkpoints", 0]
            self.call("train", "--target", target, "--data", answers, *run, *quick, *DRAFTER)
            return out / "drafter"

        with ThreadPoolExecutor(self.arguments.jobs) as pool:
            return list(pool.map(with_seed, range(self.arguments.seeds)))

    def measure(self, target: str, drafters: list[Path]) -> list[float]:
        def length_of(drafter: Path) -> float:
            prompts = ["--data", self.scratch / "test.jsonl", "--limit", TEST_PROMPTS, "--no-baseline"]
            result = self.call("eval", "--target", target, "--drafter", drafter, *prompts, *DECODING)
            return float(result["acceptance_length"])

        with ThreadPoolExecutor(self.arguments.jobs) as pool:
            return list(pool.map(length_of, drafters))


def print_row(name: str, lengths: list[float], baseline: list[float]) -> None:
    changes = [length / base - 1 for length, base in zip(lengths, baseline, strict=True)]
    error = statistics.stdev(changes) / len(changes) ** 0.5
    print(f"  {name:<32}{statistics.mean(lengths):.3f}  {statistics.mean(changes):+.1%} ± {error:.1%}", flush=True)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        experiment = Experiment(arguments, Path(scratch))
        of_original = experiment.train(arguments.original, experiment.regenerate(arguments.original), "bf16")
        for target in arguments.quantised:
            answers = experiment.regenerate(target)
            own = experiment.measure(target, experiment.train(target, answers, "bf16"))
            print(f"acceptance length against {target}, and its change with a standard error")
            print_row("trained on it in bf16", own, own)
            print_row("trained on the original", experiment.measure(target, of_original), own)
            in_fp8 = experiment.train(target, answers, "fp8-target")
            print_row("trained on it in fp8-target", experiment.measure(target, in_fp8), own)


if __name__ == "__main__":
    main()
