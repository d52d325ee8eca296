"""Runs the programs that scripts/install-servers installed, on loopback and with their telemetry off."""

import contextlib
import dataclasses
import json
import os
import shlex
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
HOME = Path(os.environ.get("DRAFTSMITH_SERVERS", Path.home() / ".cache" / "draftsmith-servers"))
PYTHON = HOME / "python" / "bin" / "python"
LLAMA_CPP = HOME / "llama.cpp"
SGLANG = HOME / "sglang" / "sglang"
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CACHE_ROOT": str(HOME / "vllm-cache"),
}


def installed(path):
    if not path.exists():
        pytest.fail(f"{path} is missing: `make conformance` installs it", pytrace=False)
    return path


def run_python(script, *arguments):
    """Runs one of this folder's scripts in the servers' environment."""
    command = [installed(PYTHON), HERE / script, *arguments]
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        pytest.fail(f"{script} failed:\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}", pytrace=False)


def convert_to_gguf(model, out, *options):
    run_python("llama_cpp_converter.py", installed(LLAMA_CPP), model, "--outfile", out, *options)
    return out


def target_to_gguf(target, out):
    """In F32, by llama.cpp's own converter."""
    is_hybrid = json.loads((target / "config.json").read_text())["model_type"].startswith("qwen3_5")
    return convert_to_gguf(target, out, "--outtype", "f32", *["--no-mtp"] * is_hybrid)


@dataclasses.dataclass
class Decoded:
    """The tokens of each answer, and the target's passes after those over the prompts."""

    answers: list
    passes: int

    @property
    def acceptance_length(self):
        """An answer's first token comes from its prompt's pass."""
        return sum(len(answer) - 1 for answer in self.answers) / self.passes


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Server:
    """Serves within a `with` block. It keeps its port when it is started again."""

    def __init__(self, command, log):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        self._log = log

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=os.environ | ENVIRONMENT, process_group=0
            )
        while self._process.poll() is None:
            try:
                self.read("/health")
                return
            except OSError:
                time.sleep(0.1)
        pytest.fail(f"the server ended:\n{self._log.read_text(errors='replace')[-4000:]}", pytrace=False)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def read(self, path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as reply:
            return reply.read().decode()

    def ask(self, path, body=None):
        return json.loads(self.read(path, body))


class VllmServer(Server):
    """Runs the command that Draftsmith prints, in little memory."""

    def __init__(self, command, dtype, log):
        program, verb, target, *arguments = shlex.split(command)
        assert (program, verb) == ("vllm", "serve")
        small = ["--max-model-len", "512", "--max-num-seqs", "32", "--kv-cache-memory-bytes", str(1 << 29)]
        small += ["--gpu-memory-utilization", "0.1", "--enforce-eager", "--dtype", dtype]
        super().__init__([installed(PYTHON), HERE / "vllm_server.py", "--model", target, *arguments, *small], log)


class LlamaServer(Server):
    def __init__(self, program, arguments, log):
        # Its threads spin while they wait for each other, which on shared cores is slower than one alone.
        super().__init__([program, *arguments, "--offline", "--ctx-size", "2048", "--threads", "1"], log)

    def decode(self, prompts, new_tokens):
        settings = {"n_predict": new_tokens, "temperature": 0, "return_tokens": True, "cache_prompt": False}
        replies = [self.ask("/completion", settings | {"prompt": prompt}) for prompt in prompts]
        timings = [reply["timings"] for reply in replies]
        passes = sum(timing["predicted_n"] - 1 - timing["draft_n_accepted"] for timing in timings)
        return Decoded([reply["tokens"] for reply in replies], passes)


def llama_cpp_arguments(command, target_gguf):
    """Of the command that `draftsmith export` prints."""
    program, *arguments = shlex.split(command)
    assert program == "llama-server"
    return [str(target_gguf) if word == "TARGET.gguf" else word for word in arguments]


def vllm_settings(command):
    """Of the command that `draftsmith export` prints."""
    program, verb, target, flag, speculation, *rest = shlex.split(command)
    assert (program, verb, flag) == ("vllm", "serve", "--speculative-config")
    settings = {"model": target, "speculative_config": json.loads(speculation)}
    if rest:
        flag, count = rest
        assert flag == "--max-num-seqs"
        settings["max_num_seqs"] = int(count)
    return settings


def decode_with_vllm(settings, prompts, new_tokens, scratch, **penalties):
    job = scratch / "vllm-job.json"
    job.write_text(
        json.dumps({"settings": settings, "prompts": prompts, "new_tokens": new_tokens, "penalties": penalties})
    )
    run_python("vllm_decoder.py", job, scratch / "vllm-result.json")
    return Decoded(**json.loads((scratch / "vllm-result.json").read_text()))
