"""Plots the results of learning.py, and prints them as a Markdown table. It needs matplotlib."""

import argparse
import itertools
import json
import statistics
from pathlib import Path

from matplotlib import pyplot, rcParams

Curve = dict[float, list[float]]


def cost_to_reach(curve: Curve, goal: float) -> str:
    """Between two measured costs, the mean length is taken as linear in the cost's logarithm."""
    means = [(cost, statistics.mean(lengths)) for cost, lengths in curve.items()]
    if means[0][1] >= goal:
        return f"{means[0][0]:.2f} or less"
    for (low, below), (high, above) in itertools.pairwise(means):
        if above >= goal:
            return f"{low * (high / low) ** ((goal - below) / (above - below)):.2f}"
    return "Not reached"


def print_table(curves: dict[str, Curve], by_rate: dict[str, dict[str, float]], goal: float) -> None:
    costs = list(curves["paper"])
    titles = ["Recipe", "Learning rate", *(f"At cost {cost:g}" for cost in costs), "Change", f"Cost of {goal:.2f}"]
    print("|", " | ".join(titles), "|\n|" + "---|" * len(titles))
    for recipe, curve in curves.items():
        cells = [f"`{recipe}`", max(by_rate[recipe], key=by_rate[recipe].__getitem__)]
        cells += [f"{statistics.mean(curve[cost]):.2f} ± {statistics.stdev(curve[cost]):.2f}" for cost in costs]
        cells += [f"{statistics.mean(curve[costs[-1]]) / goal - 1:+.0%}", cost_to_reach(curve, goal)]
        print("|", " | ".join(cells), "|")


def plot(curves: dict[str, Curve], goal: float, file: Path) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "learning"})
    figure, axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
    for recipe, curve in curves.items():
        style = {"color": "black", "linewidth": 2.5, "zorder": 3} if recipe == "paper" else {}
        (line,) = axes.plot(list(curve), list(map(statistics.mean, curve.values())), label=recipe, **style)
        seeds = [(cost, length) for cost, lengths in curve.items() for length in lengths]
        axes.scatter(*zip(*seeds, strict=True), s=8, color=line.get_color())
    axes.axhline(goal, color="black", linestyle=":", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xticks(list(curves["paper"]), [f"{cost:g}" for cost in curves["paper"]])
    axes.set(xlabel="Cost of training (the paper's recipe in full is 1)", ylabel="Acceptance length, by seed and mean")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(file, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="an .svg or .png file")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    curves = {
        recipe: dict(sorted((float(cost), lengths) for cost, lengths in curve.items()))
        for recipe, curve in results["by_cost"].items()
    }
    last = max(curves["paper"])
    curves = dict(sorted(curves.items(), key=lambda item: -statistics.mean(item[1][last])))
    goal = statistics.mean(curves["paper"][last])
    print_table(curves, results["by_learning_rate"], goal)
    plot(curves, goal, arguments.picture)


if __name__ == "__main__":
    main()
