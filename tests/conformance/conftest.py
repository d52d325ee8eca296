"""Live checks against other programs. DRAFTSMITH_BIN names the folder that holds draftsmith and model_probe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE), str(HERE.parent / "oracle")]

# transformers takes these packages' kernels whenever it can import them, but the reference is plain PyTorch.
sys.modules.update(fla=None, causal_conv1d=None)
# The FP32 reference must not use TF32, as cuDNN's convolutions do. Its attention also compiles for every new length.
torch.set_float32_matmul_precision("highest")
torch.backends.cudnn.enabled = False
torch.backends.cuda.enable_cudnn_sdp(False)

pytest.register_assert_rewrite("probe")

import servers  # noqa: E402
from programs import EXAMPLES, ROOT, SMALL_RUN, train  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: trains for several minutes")


@pytest.fixture(autouse=True, scope="session")
def _no_progress_bars():
    from transformers.utils import logging  # Imported late, after the packages above are hidden.

    logging.disable_progress_bar()


@pytest.fixture
def report(request, capsys):
    """Prints what a test measured, whether or not it then passes."""

    def write(figures):
        with capsys.disabled():
            print(f"\n  {request.node.name}: {figures}", end=" ", flush=True)

    return write


@pytest.fixture(scope="session")
def smollm2():
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


def small_run(smollm2, scratch, variable, **options):
    """The folder of SMALL_RUN without the last 16 example rows. The `variable` names a finished one."""
    if folder := os.environ.get(variable):
        return Path(folder)
    (scratch / "train.jsonl").write_bytes(b"".join(EXAMPLES.read_bytes().splitlines(keepends=True)[:-16]))
    train(scratch / "run", target=smollm2, data=scratch / "train.jsonl", **SMALL_RUN, **options, device="cpu")
    return scratch / "run"


@pytest.fixture(scope="session")
def smollm2_run(smollm2, tmp_path_factory):
    return small_run(smollm2, tmp_path_factory.mktemp("smollm2"), "DRAFTSMITH_SMOLLM2_RUN")


@pytest.fixture(scope="session")
def smollm2_dflash2_run(smollm2, tmp_path_factory):
    return small_run(smollm2, tmp_path_factory.mktemp("dflash2"), "DRAFTSMITH_SMOLLM2_DFLASH2_RUN", arch="dflash2")


@pytest.fixture(scope="session")
def wheel():
    """`make conformance` passes its settings on to this `make`, which then has nothing to compile."""
    subprocess.run(["make", "wheel"], cwd=ROOT, check=True)
    return max((ROOT / "dist").glob("*.whl"), key=os.path.getmtime)


@pytest.fixture(scope="session")
def venv(wheel, tmp_path_factory):
    """The `bin` folder of a fresh virtual environment that has only the wheel."""
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", "--no-index", wheel], check=True)
    return folder / "bin"


@pytest.fixture(scope="session")
def llama_server():
    return servers.installed(servers.LLAMA_CPP / "build" / "bin" / "llama-server")


@pytest.fixture(scope="session")
def smollm2_gguf(smollm2, tmp_path_factory):
    return servers.target_to_gguf(smollm2, tmp_path_factory.mktemp("gguf") / "smollm2.gguf")


@pytest.fixture(scope="session")
def memorised(tmp_path_factory):
    """A folder with a tiny qwen3_5 in `target`, its copy `target.gguf`, and what it knows by heart in `chat.jsonl`."""
    from chat_target import read_conversations
    from memorised_target import save_memorised_target

    folder = tmp_path_factory.mktemp("memorised")
    conversations = read_conversations(EXAMPLES)
    save_memorised_target(folder / "target", folder / "chat.jsonl", conversations, rows=8, answer_tokens=100)
    servers.target_to_gguf(folder / "target", folder / "target.gguf")
    return folder
