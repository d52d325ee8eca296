"""Holds what model_probe computes against PyTorch: FP32 within 1e-4, BF16 within twice PyTorch's own BF16 error."""

import dataclasses
from pathlib import Path

import pytest
import torch
from batches import Batch
from drafters import reference_gradients
from programs import run
from safetensors.torch import load_file, save_file
from targets import errors_by_tap, has_experts, reference_features
from weights import relative_error

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
each_back_end = pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "fp32"), ("cpu", "bf16"), pytest.param("cuda", "bf16", marks=needs_gpu)]
)


def probe(command, batch, scratch, **options):
    save_file(batch.to_tensors(), scratch / "batch.safetensors")
    run("model_probe", command, batch=scratch / "batch.safetensors", out=scratch / "out.safetensors", **options)
    return load_file(scratch / "out.safetensors")


def _check(errors, bf16_errors, precision, report):
    limits = {name: 1e-4 if precision == "fp32" else 2 * bf16_errors[name] for name in errors}
    nearest = sorted(errors, key=lambda name: errors[name] / limits[name], reverse=True)[:5]
    report("; ".join(f"{name} {errors[name]:.2e} (limit {limits[name]:.2e})" for name in nearest))
    beyond = {name: (error, limits[name]) for name, error in errors.items() if not error <= limits[name]}
    assert not beyond, f"(error, limit): {beyond}"


@dataclasses.dataclass
class TapsCase:
    target: Path
    batch: Batch
    taps: list
    reference_device: str = "cpu"
    tokens_alike: bool = False

    def __post_init__(self):
        self.features, self.bf16_errors = reference_features(
            self.target, self.batch, self.taps, self.reference_device, self.tokens_alike
        )

    def check(self, scratch, device, precision, report):
        ours = probe(
            "taps", self.batch, scratch, target=self.target, taps=self.taps, device=device, precision=precision
        )
        names = [f"tap {tap}" for tap in self.taps]
        median = precision != "fp32" and has_experts(self.target)
        by_tap = errors_by_tap(ours["features"], self.features, len(names), self.tokens_alike, median)
        errors = dict(zip(names, by_tap, strict=True))
        _check(errors, dict(zip(names, self.bf16_errors, strict=True)), precision, report)


@dataclasses.dataclass
class GradientsCase:
    target: Path
    drafter: Path
    batch: Batch

    def __post_init__(self):
        self.exact, self.bf16_errors = reference_gradients(self.target, self.drafter, self.batch)

    def check(self, scratch, device, precision, report):
        folders = {"target": self.target, "drafter": self.drafter}
        ours = probe("gradients", self.batch, scratch, **folders, device=device, precision=precision)
        assert set(ours) == {"loss"} | {f"grad.{name}" for name in self.exact.by_name}
        errors = {name: relative_error(ours[f"grad.{name}"], exact) for name, exact in self.exact.by_name.items()}
        _check(errors | {"loss": relative_error(ours["loss"], self.exact.loss)}, self.bf16_errors, precision, report)
