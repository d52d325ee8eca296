"""Writes the package's functions from the program's tables of settings, so that the two cannot drift apart."""

import json
import subprocess
import textwrap
from pathlib import Path
from typing import Any

COMMANDS = ["bench", "distill", "doctor", "eval", "export", "extract", "prepare", "regenerate", "train"]
FLAGS_WITHOUT_KEYWORD = {"json", "help", "help-all"}
# By the word that stands for a flag's value in the help. A text may be a model's folder.
TYPES = {"N": "int", "NUMBER": "float", "GB": "float | str", "PATH": "StrPath", "TEXT": "StrPath"}
HEAD = """from collections.abc import Callable, Sequence
from typing import Literal

from draftsmith._program import Progress, Result, StrPath, run
"""
PROGRESS_HELP = "progress: Is called with each message. By default they are printed."


def annotation(flag: dict[str, Any]) -> str:
    one = f"Literal{flag['choices']}" if flag["choices"] else TYPES[flag["value"].rstrip(".,")]
    if flag["repeats"] or flag["value"].endswith("..."):
        return f"{one} | Sequence[{one}]"
    return one + (" | Literal['auto']" if flag["takes_auto"] else "")


def function(table: dict[str, Any]) -> str:
    flags = {
        flag["flag"].replace("-", "_"): flag for flag in table["flags"] if flag["flag"] not in FLAGS_WITHOUT_KEYWORD
    }
    positionals = [name for name, flag in flags.items() if flag["positional"]]
    keywords = [name for name in flags if name not in positionals]
    parameters = [f"{name}: {annotation(flags[name])}" for name in positionals] + ["*"]
    for name in keywords:
        parameters.append(
            f"{name}: {annotation(flags[name])} | None = None" if flags[name]["value"] else f"{name}: bool = False"
        )
    parameters.append("progress: Callable[[Progress], object] | None = None")
    lines = [f"{name}: {flag['help']}" for name, flag in flags.items()] + [PROGRESS_HELP]
    described = "\n".join(textwrap.fill(line, 110, subsequent_indent="    ") for line in lines)
    docstring = f'"""{table["summary"]}\n\nDefaults stand in brackets.\n\n{described}\n"""'
    call = ", ".join([repr(table["command"]), *positionals])
    values = ", ".join(f"{name!r}: {name}" for name in keywords)
    body = textwrap.indent(f"{docstring}\nreturn run([{call}], {{{values}}}, progress)", "    ")
    signature = "".join(f"    {parameter},\n" for parameter in parameters)
    return f"def {table['command']}(\n{signature}) -> Result:\n{body}\n"


def write_commands(program: Path, out: Path) -> None:
    tables = [json.loads(subprocess.check_output([program, name, "--help-all", "--json"])) for name in COMMANDS]
    out.write_text("\n\n".join([HEAD, *map(function, tables)]))
