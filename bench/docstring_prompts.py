"""Prints a chat file of prompts about programming, made from the docstrings of Python's standard library.

The learning benchmark needs thousands of varied prompts that are not arithmetic, and these need no download.
"""

import ast
import json
import random
import sysconfig
from pathlib import Path

REQUESTS = (
    "Write a Python function `{name}` that does this: {summary}",
    "The documentation of `{name}` says: {summary} Explain that to a beginner.",
    "How would you test `{name}`? Its description is: {summary}",
    "Write a short, friendly email that tells a colleague about `{name}`: {summary}",
)


def summaries() -> dict[str, str]:
    """Returns a function's name for each distinct first paragraph of a docstring."""
    library = Path(sysconfig.get_path("stdlib"))
    found = {}
    for file in sorted(library.rglob("*.py")):
        if {"site-packages", "test", "tests"} & set(file.relative_to(library).parts):
            continue
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef):
                summary = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
                if 25 <= len(summary) <= 400:
                    found[summary] = node.name
    return found


def main() -> None:
    draw = random.Random(0)
    prompts = [draw.choice(REQUESTS).format(name=name, summary=summary) for summary, name in summaries().items()]
    draw.shuffle(prompts)
    for prompt in prompts:
        print(json.dumps({"messages": [{"role": "user", "content": prompt}]}))


if __name__ == "__main__":
    main()
