"""Times the PyTorch baseline on the workload of `draftsmith bench step`, and prints one JSON object.

Needs torch, transformers and dflash. Without flash-linear-attention the target is much slower than it need be.
"""

import argparse
import dataclasses
import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version

import torch
from peer_drafter import DrafterStep
from peer_target import TargetPass, uses_flash_linear_attention
from workload import PRESETS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="qwen3.6-27b")
    parser.add_argument("--tokens", type=int, default=8192, help="tokens a step")
    parser.add_argument("--document-length", type=int, default=4096)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", choices=["target", "drafter"], help="time one part alone")
    parser.add_argument("--eager", action="store_true", help="compile only the drafter's attention, to start sooner")
    parser.add_argument("--warm-up", type=int, default=3, help="calls before the timed ones")
    parser.add_argument("--steps", type=int, default=10, help="timed calls")
    arguments = parser.parse_args()
    if arguments.warm_up < 1 or arguments.steps < 1:
        parser.error("--warm-up and --steps must be at least 1")
    if arguments.document_length < 16 or arguments.tokens < 1 or arguments.tokens % arguments.document_length:
        parser.error("--tokens must be a multiple of --document-length, which must be at least 16")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; use --device cpu --preset smollm2-135m")
    return arguments


def measure(part: str, step: Callable[[], torch.Tensor], arguments: argparse.Namespace) -> dict[str, float]:
    on_gpu = arguments.device == "cuda"
    synchronize = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(arguments.warm_up + arguments.steps):
        synchronize()
        started = time.perf_counter()
        output = step()
        synchronize()
        seconds.append(time.perf_counter() - started)
        if not output.isfinite().all():
            sys.exit(f"The {part}'s output is not finite, so its time would mislead.")

    figures = {f"{part}_ms": 1e3 * statistics.median(seconds[arguments.warm_up :]), f"{part}_first_call_s": seconds[0]}
    if on_gpu:
        figures[f"{part}_peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
    print(", ".join(f"{name} {value:.1f}" for name, value in figures.items()), file=sys.stderr, flush=True)
    return figures


def main() -> None:
    arguments = parse_arguments()
    length, device = arguments.document_length, torch.device(arguments.device)
    workload = dataclasses.replace(
        PRESETS[arguments.preset], documents=arguments.tokens // length, document_length=length
    )
    torch.manual_seed(0)
    setting: dict[str, object] = {
        "preset": arguments.preset,
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "versions": {package: version(package) for package in ("torch", "transformers", "dflash")},
    }

    # Time the target and the drafter separately, so that the GPU need not hold both.
    figures: dict[str, float] = {}
    if arguments.only != "drafter":
        setting |= {"flash_linear_attention": uses_flash_linear_attention(), "target_layers": workload.target_layers}
        target = TargetPass(workload, device)
        if target.expert_load:
            setting["expert_load"] = target.expert_load
        figures |= measure("target", target, arguments)
        del target
        gc.collect()
        torch.cuda.empty_cache()
    if arguments.only != "target":
        setting["drafter_compiled"] = not arguments.eager
        figures |= measure("drafter", DrafterStep(workload, device, compiled=not arguments.eager), arguments)
    if arguments.only is None:
        figures["ms_per_step"] = figures["target_ms"] + figures["drafter_ms"]
        figures["tokens_per_second"] = 1e3 * workload.tokens / figures["ms_per_step"]
    print(json.dumps(setting | figures))


if __name__ == "__main__":
    main()
