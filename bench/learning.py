"""Measures acceptance length in real decoding against the cost of training, for each recipe, over three seeds.

A run's cost is its token count times its recipe's time per token on Qwen3.6-27B, at 131,072 tokens per step. Cost 1 is
the paper's recipe run for --steps. Every recipe tries the same learning rates at cost 1, and is then trained from
scratch at each of the --costs. Results go to OUT/results.json, and runs that are already recorded there are skipped.
"""

import argparse
import json
import shutil
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SEEDS = (0, 1, 2)
PRICED_STEP_TOKENS = 131_072
BENCHMARK_TOKENS = 8192
PRICES = "microseconds_per_token"
PAPER = {"anchor-rate": 1 / 6, "noise": 0}
# A recipe is `paper`, or keys of this table joined with +.
LEVERS: dict[str, dict[str, object]] = {
    "paper": {},
    "muon": {"optimizer": "muon"},
    "teacher": {"labels": "teacher"},
    "kl": {"loss": "kl"},
    "tv": {"loss": "ce=0.1,tv=0.9"},
    "dpace": {"slot-weights": "dpace"},
    "dflash2": {"arch": "dflash2"},
    "dspark": {"arch": "dspark"},
    "noise": {"noise": 0.05},
    "anchors16": {"anchor-rate": 1 / 16},
    "anchors8": {"anchor-rate": 1 / 8},
    "anchors3": {"anchor-rate": 1 / 3},
}
DEFAULTS = "muon+dpace+anchors8+noise"
RECIPES = [
    *(lever for lever in LEVERS if lever != "anchors8"),
    DEFAULTS,
    *(f"muon+{lever}" for lever in ("dpace", "kl", "teacher", "teacher+dpace")),
    *(f"muon+teacher+dpace+{lever}" for lever in ("anchors16", "anchors8", "noise", "dflash2")),
    *(f"muon+teacher+dpace+anchors8+{lever}" for lever in ("noise", "dflash2", "dspark")),
]


def flags_of(recipe: str) -> dict[str, object]:
    return PAPER | {flag: value for lever in recipe.split("+") for flag, value in LEVERS[lever].items()}


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.out: Path = arguments.out
        self.file = self.out / "results.json"
        self.results: dict[str, Any] = json.loads(self.file.read_text()) if self.file.exists() else {}
        if arguments.prices:
            self.results[PRICES] = json.loads(arguments.prices.read_text())[PRICES] | self.results.get(PRICES, {})
        self.lock = threading.Lock()
        self.turns = threading.Semaphore(arguments.jobs)

    def run(self, command: Sequence[object], flags: dict[str, object]) -> Any:
        words = [self.arguments.program, *command, "--json", *(f"--{flag}={value}" for flag, value in flags.items())]
        with self.turns:
            done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(f"{words}\n{done.stderr}")
        return json.loads(done.stdout)

    def remembered(self, kind: str, key: str, measure: Callable[[], Any]) -> Any:
        if key not in self.results.get(kind, {}):
            value = measure()
            with self.lock:
                self.results.setdefault(kind, {})[key] = value
                self.file.with_suffix(".new").write_text(json.dumps(self.results, indent=1) + "\n")
                self.file.with_suffix(".new").replace(self.file)
            print(kind, key, value, flush=True)
        return self.results[kind][key]

    def price(self, recipe: str) -> float:
        """Microseconds per token. `bench step` always adds noise, which takes no measurable time."""
        recipe = "+".join(lever for lever in recipe.split("+") if lever != "noise") or "paper"

        def measure() -> float:
            flags = {flag: value for flag, value in flags_of(recipe).items() if flag != "noise"}
            times = self.run(["bench", "step"], flags | {"steps": 2, "warm-up-steps": 1})
            passes = (times["ms_per_step"] - times["optimizer_ms"]) / BENCHMARK_TOKENS
            return round(1e3 * (passes + times["optimizer_ms"] / PRICED_STEP_TOKENS), 2)

        return float(self.remembered(PRICES, recipe, measure))

    def make_data(self) -> None:
        """Splits the prompts, in order, into a validation set for the learning rate, a test set and a training set."""
        rows, count = self.arguments.prompts.read_bytes().splitlines(), self.arguments.eval_prompts
        (self.out / "choose.jsonl").write_bytes(b"\n".join(rows[:count]))
        (self.out / "test.jsonl").write_bytes(b"\n".join(rows[count : 2 * count]))
        self.regenerate(rows[2 * count :])

    def regenerate(self, rows: Sequence[bytes]) -> None:
        """Writes the target's own answers to these rows into own.jsonl."""
        (self.out / "prompts.jsonl").write_bytes(b"".join(row + b"\n" for row in rows) * self.arguments.answers_each)
        flags = {"target": self.arguments.target, "data": self.out / "prompts.jsonl", "out": self.out / "own.jsonl"}
        flags |= {"temperature": 0.7, "max-new-tokens": 128, "max-length": 512, "batch": 1024}
        self.run(["regenerate", "--no-tune"], flags)

    def train(self, recipe: str, cost: float, rate: float, seed: int) -> Path:
        steps = round(cost * self.arguments.steps * self.price("paper") / self.price(recipe))
        folder = self.out / "runs" / f"{recipe}-{cost}-{rate}-{seed}"
        flags = flags_of(recipe) | {"target": self.arguments.target, "data": self.out / "own.jsonl", "out": folder}
        flags |= {"recipe": "paper", "steps": steps, "lr": rate, "seed": seed, "held-out": 0, "eval-prompts": 0}
        flags |= {"batch-tokens": self.arguments.batch_tokens, "keep-checkpoints": 0, "layers": 2, "block-size": 8}
        self.run(["train", "--no-tune", "--no-target-check"], flags)
        return folder / "drafter"

    def acceptance(self, recipe: str, runs: list[tuple[float, float, int]], prompts: str) -> list[float]:
        with ThreadPoolExecutor(len(runs)) as pool:
            drafters = list(pool.map(lambda run: self.train(recipe, *run), runs))
        count = self.arguments.eval_prompts
        flags = {"target": self.arguments.target, "data": self.out / prompts, "limit": count, "batch": count}
        flags |= {"max-new-tokens": 96, "max-length": 512}
        trial = self.run(["eval", "--no-tune", "--no-baseline", "--drafter", *drafters], flags)
        return [round(drafter["acceptance_length"], 4) for drafter in trial["drafters"]]

    def measure(self, recipe: str) -> None:
        rates, costs = self.arguments.rates, self.arguments.costs

        def search() -> dict[str, float]:
            lengths = self.acceptance(recipe, [(1.0, rate, SEEDS[0]) for rate in rates], "choose.jsonl")
            return dict(zip(map(str, rates), lengths, strict=True))

        def curve() -> dict[str, list[float]]:
            runs = [(cost, best, seed) for cost in costs for seed in SEEDS]
            lengths = iter(self.acceptance(recipe, runs, "test.jsonl"))
            return {str(cost): [next(lengths) for _ in SEEDS] for cost in costs}

        by_rate = self.remembered("by_learning_rate", recipe, search)
        best = float(max(by_rate, key=by_rate.get))
        self.remembered("by_cost", recipe, curve)
        for folder in (self.out / "runs").glob(f"{recipe}-[0-9]*"):
            shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", required=True, help="a small model, such as that of small_target.py")
    parser.add_argument("--prompts", type=Path, required=True, help="a chat file, whose answers are not used")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", default=RECIPES, help="such as paper muon muon+kl")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch-tokens", type=int, default=8192)
    parser.add_argument("--rates", type=float, nargs="+", default=[2e-3, 5e-3, 12e-3, 3e-2, 7e-2])
    parser.add_argument("--costs", type=float, nargs="+", default=[0.25, 0.5, 1.0])
    parser.add_argument("--answers-each", type=int, default=2)
    parser.add_argument("--eval-prompts", type=int, default=256)
    parser.add_argument("--jobs", type=int, default=12, help="processes at once on the GPU")
    parser.add_argument("--prices", type=Path, help="earlier results, whose prices are not measured again")
    parser.add_argument("--prices-only", action="store_true", help="they need a GPU of 141 GB to themselves")
    parser.add_argument("--program", default=str(ROOT / "build" / "bin" / "draftsmith"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(arguments)
    for recipe in ["paper", *arguments.recipes]:
        benchmark.price(recipe)
    if arguments.prices_only:
        return
    benchmark.make_data()
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(benchmark.measure, arguments.recipes))


if __name__ == "__main__":
    main()
