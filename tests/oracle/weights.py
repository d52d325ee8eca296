"""Random weights that make mistakes visible, and the error measure that every comparison uses."""

import math
import zlib

import torch


def random_tensor(name, shape, *, seed=0, device="cpu", unit_offset_norms=False):
    """BF16 values for the parameter `name`, a function of the name and the seed alone.

    The usual initial values hide mistakes: norms of one, biases of zero, and attention that is nearly uniform.
    `unit_offset_norms` is for qwen3_5, whose norms multiply by 1 + w, except for the gated norm.
    """
    generator = torch.Generator(device).manual_seed(zlib.crc32(f"{seed}:{name}".encode()))
    if name.endswith("A_log"):
        # From heads that remember a hundred tokens to heads whose summed gates overflow exp() within a chunk.
        rates = torch.linspace(math.log(0.01), math.log(16), shape[0], device=device)
        return rates[torch.randperm(shape[0], generator=generator, device=device)].bfloat16()

    if name.endswith("gate_up_proj_bias"):
        mean, deviation = 0.0, 4.0  # Some of gpt-oss's activations then reach their clamps.
    elif name.endswith("bias"):
        mean, deviation = 0.0, 0.5
    elif name.endswith("sinks"):
        mean, deviation = 2.0, 2.0
    elif len(shape) == 1:
        mean, deviation = (1.3 if name.endswith(("q_norm.weight", "k_norm.weight")) else 1.0), 0.25
        if unit_offset_norms and "linear_attn" not in name:
            mean -= 1
    elif "_codebook" in name:
        mean, deviation = 0.0, 0.3
    elif "base_kernel" in name:
        mean, deviation = 0.4, 0.2
    elif "embed_tokens" in name:
        mean, deviation = 0.0, 0.5
    elif name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        mean, deviation = 0.0, 1 / math.sqrt(shape[-1])
    else:
        mean, deviation = 0.0, _gain(name) / math.sqrt(math.prod(shape[1:]))
    return torch.empty(shape, device=device).normal_(mean, deviation, generator=generator).bfloat16()


def _gain(name):
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        return 1.3
    if name.endswith(("o_proj.weight", "out_proj.weight", "down_proj.weight")):
        return 0.5
    if name.endswith("kernel_projection.weight"):
        return 0.15
    return 2.0 if "lm_head" in name else 1.0


@torch.no_grad()
def randomise(model, *, seed=0, unit_offset_norms=False):
    scalars = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith("layer_scalar")]
    for name, parameter in [*model.named_parameters(), *scalars]:
        options = {"seed": seed, "device": parameter.device, "unit_offset_norms": unit_offset_norms}
        parameter.copy_(random_tensor(name, parameter.shape, **options))
    return model


def cast_parameters(model, dtype):
    """Casts in place. `model.to(dtype)` would also round RoPE's frequencies, and so overstate PyTorch's BF16 error."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    return model


def relative_error(value, reference):
    """The relative L2 error; NaN, which fails every comparison, if `value` contains a NaN."""
    assert value.shape == reference.shape, f"shape {tuple(value.shape)}, expected {tuple(reference.shape)}"
    reference = reference.detach().double()
    return ((value.detach().to(reference) - reference).norm() / reference.norm()).item()
