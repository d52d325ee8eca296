"""Compares whole training runs with that of the bare `train` command: their acceptance length, and their cost.

Each recipe trains the default five layers on the target's own answers, once for each seed, and is then measured in real
decoding on each test file. Its price is what a token of data costs on Qwen3.6-27B, with the optimiser at 65,536 tokens
a step. Results go to OUT/results.json, and runs that are already recorded there are skipped.
"""

import argparse
import shlex
import statistics
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from learning import ROOT, Benchmark

STEP_TOKENS = 65_536
PRICED_SETTINGS = ("arch", "block-size", "anchor-rate", "optimizer", "labels", "loss", "slot-weights")
DEFAULTS = ""
CHANGES = ("--cool-down 0", "--weight-decay 0", "--replay 3 --anchor-rate 0.08", "--labels teacher")
RECIPES = [f"--recipe fast {change}".strip() for change in ("", *CHANGES, "--arch dspark")]


class RecipeCosts(Benchmark):
    def outcome(self, recipe: str, seed: int) -> dict[str, Any]:
        """The run's settings, and its acceptance length on each test file."""

        def measure() -> dict[str, Any]:
            folder = self.out / "runs" / f"{recipe.replace('/', '_')} --seed {seed}"
            common = {"target": self.arguments.target}
            flags = common | {"data": self.out / "own.jsonl", "out": folder, "seed": seed, "keep-checkpoints": 0}
            flags |= {"held-out": 0, "eval-prompts": 0, "replay-window": self.arguments.replay_window}
            # With much data every recipe has the same batch size, so a shorter run must not get a smaller one here.
            flags |= {"batch-tokens": self.arguments.batch_tokens}
            self.run(["train", "--no-tune", "--no-target-check", *shlex.split(recipe)], flags)
            count = self.arguments.eval_prompts
            flags = common | {"drafter": folder / "drafter", "limit": count, "batch": count, "max-new-tokens": 96}
            lengths = {
                test.name: self.run(["eval", "--no-tune", "--no-baseline"], flags | {"data": test})["acceptance_length"]
                for test in self.arguments.tests
            }
            config = tomllib.loads((folder / "config.toml").read_text())
            return {"settings": {key: config[key] for key in (*PRICED_SETTINGS, "epochs", "replay")}, "tests": lengths}

        return dict(self.remembered("runs", f"{recipe} --seed {seed}".strip(), measure))

    def price_of(self, settings: dict[str, Any]) -> float:
        """Microseconds for a token of data. The target reads it once an epoch, and the drafter at every use."""
        flags = {key: settings[key] for key in PRICED_SETTINGS}
        command = ["bench", "step", *shlex.split(self.arguments.bench_flags)]
        times = self.remembered("steps", str(flags), lambda: self.run(command, flags | {"steps": 3}))
        tokens = times["tokens_per_second"] * times["ms_per_step"] / 1e3
        of_use = (times["drafter_ms"] - times["optimizer_ms"]) / tokens + times["optimizer_ms"] / STEP_TOKENS
        return float(1e3 * settings["epochs"] * (times["target_ms"] / tokens + settings["replay"] * of_use))

    def print_table(self, outcomes: dict[str, list[dict[str, Any]]]) -> None:
        tests = [test.name for test in self.arguments.tests]
        regeneration = self.arguments.regeneration_price
        baseline = self.price_of(outcomes[DEFAULTS][0]["settings"])
        rows = [["Recipe", *tests, "µs a token", "Cost", "With regeneration"]]
        for recipe, runs in outcomes.items():
            price = self.price_of(runs[0]["settings"])
            lengths = [[run["tests"][test] for run in runs] for test in tests]
            spreads = [f" ± {statistics.stdev(seeds):.2f}" if len(seeds) > 1 else "" for seeds in lengths]
            cells = [f"{statistics.mean(seeds):.2f}{spread}" for seeds, spread in zip(lengths, spreads, strict=True)]
            costs = [f"{(price + extra) / (baseline + extra):.2f}" for extra in (0, regeneration)]
            rows.append([f"`{recipe}`" if recipe else "The defaults", *cells, f"{price:.0f}", *costs])
        rows.insert(1, ["---"] * len(rows[0]))
        print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", required=True, help="a small model, such as SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=Path, required=True, help="a chat file to train on; its answers are not used")
    parser.add_argument("--tests", type=Path, nargs="+", required=True, help="chat files of other prompts")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", default=RECIPES, help="flags of train, such as ' --recipe fast'")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--answers-each", type=int, default=2)
    parser.add_argument("--batch-tokens", type=int, default=8192)
    parser.add_argument("--replay-window", type=int, default=600_000, help="in tokens; the 27B's pool holds this many")
    parser.add_argument("--eval-prompts", type=int, default=512)
    parser.add_argument("--regeneration-price", type=float, default=260, help="µs for a token of the 27B")
    parser.add_argument("--bench-flags", default="", help="more flags of `bench step`, to price another model")
    parser.add_argument("--no-prices", action="store_true", help="they need a GPU of 141 GB to themselves")
    parser.add_argument("--jobs", type=int, default=12, help="processes at once on the GPU")
    parser.add_argument("--program", default=str(ROOT / "build" / "bin" / "draftsmith"))
    arguments = parser.parse_args(namespace=argparse.Namespace(prices=None))
    arguments.out.mkdir(parents=True, exist_ok=True)
    benchmark = RecipeCosts(arguments)
    benchmark.regenerate(arguments.prompts.read_bytes().splitlines())
    recipes = dict.fromkeys([DEFAULTS, *(recipe.strip() for recipe in arguments.recipes)])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        started = {
            recipe: [pool.submit(benchmark.outcome, recipe, seed) for seed in arguments.seeds] for recipe in recipes
        }
    outcomes = {recipe: [run.result() for run in runs] for recipe, runs in started.items()}
    if not arguments.no_prices:
        benchmark.print_table(outcomes)


if __name__ == "__main__":
    main()
