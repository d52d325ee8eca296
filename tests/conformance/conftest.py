"""Live checks against other programs. DRAFTSMITH_BIN names the folder that holds draftsmith and model_probe."""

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
