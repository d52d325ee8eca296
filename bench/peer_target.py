"""The frozen target in transformers, with flash-linear-attention's kernels where that package is installed."""

import importlib
import inspect
from typing import Any

import torch
from transformers import (
    AutoModel,
    Gemma4TextConfig,
    GptOssConfig,
    LlamaConfig,
    PreTrainedConfig,
    Qwen3_5MoeTextConfig,
    Qwen3_5TextConfig,
)
from transformers.models.qwen3_5 import modeling_qwen3_5
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe
from workload import Workload


def uses_flash_linear_attention() -> bool:
    """Checks which delta rule transformers chose at import, since it also falls back if the package is broken."""
    bound = inspect.getclosurevars(modeling_qwen3_5.torch_chunk_gated_delta_rule).nonlocals["implementation"]
    return str(bound.__module__).startswith("fla.")


def use_fused_convolution() -> None:
    """transformers looks for its convolution in another package, so give it flash-linear-attention's kernel."""
    fused = importlib.import_module("fla.modules.conv").causal_conv1d

    def convolve(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, activation: str, **_: Any) -> Any:
        return fused(x.transpose(1, 2), weight, bias, activation=activation)[0].transpose(1, 2)

    for module in (modeling_qwen3_5, modeling_qwen3_5_moe):
        vars(module)["causal_conv1d_fn"] = convolve


def impose_even_routing(model: torch.nn.Module, tokens: int, count: int, top_k: int) -> torch.Tensor:
    """Each token draws its experts uniformly, since random routers can collapse. Returns each expert's tokens."""
    chosen = torch.rand(tokens, count).topk(top_k).indices
    for name, module in model.named_modules():
        if name.endswith(("mlp.gate", "mlp.router")):
            module.register_forward_hook(lambda _module, _inputs, outputs: (*outputs[:-1], chosen))
    return chosen.flatten().bincount(minlength=count)


def plain_rope(workload: Workload) -> dict[str, Any]:
    return {"rope_type": "default", "rope_theta": workload.rope_theta}


def llama_config(workload: Workload, sizes: dict[str, Any]) -> PreTrainedConfig:
    return LlamaConfig(**sizes, rope_parameters=plain_rope(workload))


def gemma4_config(_workload: Workload, sizes: dict[str, Any]) -> PreTrainedConfig:
    sizes |= {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 4}
    return Gemma4TextConfig(**sizes, sliding_window=1024)


def gpt_oss_config(workload: Workload, sizes: dict[str, Any]) -> PreTrainedConfig:
    assert workload.experts is not None
    count, top_k, sizes["intermediate_size"] = workload.experts
    return GptOssConfig(**sizes, num_local_experts=count, num_experts_per_tok=top_k)


def qwen3_5_config(workload: Workload, sizes: dict[str, Any]) -> PreTrainedConfig:
    sizes |= {
        "linear_num_key_heads": workload.linear_heads[0],
        "linear_num_value_heads": workload.linear_heads[1],
        "linear_key_head_dim": workload.linear_heads[2],
        "linear_value_head_dim": workload.linear_heads[2],
        "rope_parameters": plain_rope(workload) | {"partial_rotary_factor": 0.25},
    }
    if workload.experts is None:
        return Qwen3_5TextConfig(**sizes)
    del sizes["intermediate_size"]
    count, top_k, size = workload.experts
    return Qwen3_5MoeTextConfig(
        **sizes,
        num_experts=count,
        num_experts_per_tok=top_k,
        moe_intermediate_size=size,
        shared_expert_intermediate_size=size,
    )


CONFIGS = {"llama": llama_config, "gemma4": gemma4_config, "gpt_oss": gpt_oss_config, "qwen3_5": qwen3_5_config}


def target_config(workload: Workload) -> PreTrainedConfig:
    sizes: dict[str, Any] = {
        "vocab_size": workload.vocabulary,
        "hidden_size": workload.hidden,
        "intermediate_size": workload.intermediate,
        "num_hidden_layers": workload.target_layers,
        "num_attention_heads": workload.target_heads[0],
        "num_key_value_heads": workload.target_heads[1],
        "head_dim": workload.target_heads[2],
    }
    return CONFIGS[workload.family](workload, sizes)


class TargetPass:
    """Runs every layer, as transformers does, and concatenates the tapped hidden states."""

    def __init__(self, workload: Workload, device: torch.device) -> None:
        if uses_flash_linear_attention():
            use_fused_convolution()
        with device:
            self.model = AutoModel.from_config(target_config(workload), dtype=torch.bfloat16).eval()
            self.tokens = torch.randint(workload.vocabulary, (workload.documents, workload.document_length))
            self.expert_load: list[int] = []
            if workload.experts is not None:
                self.model.set_experts_implementation("grouped_mm")
                self.expert_load = impose_even_routing(self.model, workload.tokens, *workload.experts[:2]).tolist()
        self.taps = workload.taps

    @torch.inference_mode()
    def __call__(self) -> torch.Tensor:
        states = self.model(input_ids=self.tokens, use_cache=False, output_hidden_states=True).hidden_states
        return torch.cat([states[tap + 1] for tap in self.taps], dim=-1)
