"""Fails if a C++ file needs another file's includes, which a unity build would hide.

It checks the syntax of each header, and of each source that the build compiles only inside a unity file, with the flags
of that build. Parsing the includes takes most of the time, so similar files share a precompiled header of what all of
them include anyway. Clang does the parsing, since it can precompile the instances of templates too.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG = "clang++-22"
# Parsing one of these takes about as long as parsing SLOW_COST other headers.
SLOW_HEADERS = frozenset({"filesystem", "format", "nlohmann/json.hpp", "gmock/gmock.h"})
SLOW_COST = 30


@cache
def includes_of(file: Path) -> list[str]:
    return re.findall(r'^#include ["<](.*)[">]', file.read_text(), re.MULTILINE)


@cache
def all_includes_of(file: Path) -> frozenset[str]:
    candidates = [ROOT / top / name for name in includes_of(file) for top in ("src", "tests")]
    return frozenset(includes_of(file)).union(*(all_includes_of(path) for path in candidates if path.is_file()))


def shared_headers(files: list[Path]) -> frozenset[str]:
    return frozenset.intersection(*map(all_includes_of, files))


def work_saved(groups: list[list[Path]]) -> int:
    """Returns how many parses of a header the groups save. Precompiling one costs about three parses."""
    shared = [(len(files), shared_headers(files)) for files in groups if files]
    return sum((count - 3) * (len(names) + SLOW_COST * len(names & SLOW_HEADERS)) for count, names in shared)


def in_groups(files: list[Path]) -> list[list[Path]]:
    """Splits the files by whether they include some header, for as long as that saves work."""
    splits = [
        [[file for file in files if (name in all_includes_of(file)) == has_it] for has_it in (True, False)]
        for name in sorted(frozenset.union(*map(all_includes_of, files)) - shared_headers(files))
    ]
    best = max([[files], *splits], key=work_saved)
    return best if len(best) == 1 else [group for half in best for group in in_groups(half)]


@cache
def toolchain_flags(gcc: str) -> list[str]:
    """Points Clang to the standard library of the build's compiler."""
    target, sysroot = (
        subprocess.check_output([gcc, flag], text=True).strip() for flag in ("-dumpmachine", "-print-sysroot")
    )
    return [f"--target={target}", f"--sysroot={sysroot}", f"--gcc-toolchain={Path(gcc).parents[1]}"]


def clang_command(words: list[str]) -> list[str]:
    """Drops the warnings and the flags of code generation, which would not suit a shared precompiled header."""
    flags = [word for word in words[1 : words.index("-o")] if not re.match(r"-[OWfm]|-DNDEBUG|-pthread", word)]
    return [CLANG, "-w", *toolchain_flags(words[0]), *flags]


def files_to_check(build: Path) -> dict[Path, list[str]]:
    """Returns each file with the compiler and the flags to check it with."""
    commands: dict[Path, list[str]] = {}
    by_folder: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if file.suffix == ".cu":
            continue
        command = clang_command(shlex.split(entry["command"]))
        is_unity = file.parent.name == "Unity"
        for source in map(Path, includes_of(file)) if is_unity else [file]:
            by_folder[source.parent] = command
            if is_unity:
                commands[source] = command
    for header in [*ROOT.glob("src/**/*.h"), *ROOT.glob("tests/**/*.h")]:
        if header.parent in by_folder:
            commands[header] = by_folder[header.parent]
    return commands


def errors_from(command: list[str], standard_input: str = "") -> str:
    result = subprocess.run(command, input=standard_input, capture_output=True, text=True)
    return "" if result.returncode == 0 else result.stderr or f"the compiler ended with status {result.returncode}"


def failures_in(group: list[Path], commands: dict[Path, list[str]]) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        header = Path(scratch) / "shared.h"
        header.write_text("".join(f"#include <{name}>\n" for name in sorted(shared_headers(group))))
        without_macros = [word for word in commands[group[0]] if not word.startswith("-D")]
        precompile = ["-fpch-instantiate-templates", "-x", "c++-header", str(header), "-o", f"{header}.pch"]
        if errors := errors_from([*without_macros, *precompile]):
            return [f"a header that {group[0].relative_to(ROOT)} includes does not compile alone:\n{errors}"]
        check = ["-include-pch", f"{header}.pch", "-fsyntax-only", "-x", "c++", "-"]
        return [
            f"{file.relative_to(ROOT)} does not compile alone:\n{errors}"
            for file in group
            if (errors := errors_from([*commands[file], *check], f'#include "{file}"\n'))
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="check only the paths that match this regular expression")
    arguments = parser.parse_args()
    commands = {
        file: flags for file, flags in files_to_check(arguments.build).items() if re.search(arguments.only, str(file))
    }
    if not commands:
        parser.error("no file matches --only")
    groups = sorted(in_groups(list(commands)), key=len, reverse=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = [text for texts in pool.map(lambda group: failures_in(group, commands), groups) for text in texts]
    print(*failures, f"checked that {len(commands)} files compile alone: {len(failures)} failed", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
