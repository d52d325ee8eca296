"""Runs every command of the README and the guide as it is written, but with SmolLM2 in place of the 27B."""

import contextlib
import os
import re
import subprocess

import pytest
from programs import EXAMPLES, ROOT
from servers import VllmServer

pytestmark = pytest.mark.slow

# These keep the work short. vLLM's build for the CPU has no DFlash 2.
SMALL_DISTILL = {"arch": "dflash", "layers": 1, "steps": 8, "max_new_tokens": 32}
# `make wheel` is the wheel's fixture, and `make test` is CI's first step.
RUN_ELSEWHERE = ("make wheel", "make test")


def code_of(page):
    """Yields each shell command and each Python block, with its language."""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL):
        commands = re.sub(r" +#.*", "", block.replace("\\\n", "")).splitlines()
        yield from ((language, code) for code in (commands if language == "sh" else [block]))


def made_small(code, smollm2):
    code = re.sub(r"Qwen/Qwen3\.6-27B|\$model", str(smollm2), code)
    if code.startswith("draftsmith distill"):
        return code + "".join(f" --{name.replace('_', '-')} {value}" for name, value in SMALL_DISTILL.items())
    if code.startswith("draftsmith eval"):
        return code + " --max-new-tokens 32"
    return code.replace('out="job"', f'out="job", **{SMALL_DISTILL}')


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_every_command_works(page, venv, smollm2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "day.jsonl").write_bytes(b"".join(EXAMPLES.read_bytes().splitlines(keepends=True)[:40]))
    environment = os.environ | {"PATH": f"{venv}:{os.environ['PATH']}", "PREFIX": str(tmp_path / "prefix")}
    url, count = "http://127.0.0.1:8000", 0
    with contextlib.ExitStack() as servers:
        for language, written in code_of(page):
            code = made_small(written, smollm2).replace("http://127.0.0.1:8000", url)
            if code.startswith("vllm serve"):
                url = servers.enter_context(VllmServer(code, "float32", tmp_path / "vllm.log")).url
            elif not code.startswith(RUN_ELSEWHERE):
                folder = ROOT if code.startswith(("make ", "pip ")) else tmp_path
                subprocess.run(
                    ["python" if language == "python" else "bash", "-c", code], cwd=folder, env=environment, check=True
                )
                count += 1
    assert count >= 5 and (tmp_path / "job" / "report.html").exists()
