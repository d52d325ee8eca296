"""Builds the native program with `make`, and puts it and its libraries into the wheel."""

import platform
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeProgram(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        staged = root / "build" / "wheel"
        shutil.rmtree(staged, ignore_errors=True)
        subprocess.run(["make", "install", f"PREFIX={staged}", "FOR_WHEEL=1"], cwd=root, check=True)
        runpy.run_path(str(root / "python" / "write_commands.py"))["write_commands"](
            staged / "bin" / "draftsmith", staged / "_commands.py"
        )
        build_data["force_include"][str(staged)] = "draftsmith"
        # The glibc is that of the sysroot in environment.yml.
        build_data |= {"pure_python": False, "tag": f"py3-none-manylinux_2_28_{platform.machine()}"}
