"""Random qwen3_5 and qwen3_5_moe checkpoints of any size, laid out as the published ones are."""

import json
import math
import struct
from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import Qwen3_5ForConditionalGeneration, Qwen3_5MoeForConditionalGeneration
from weights import random_tensor

TEXT_PREFIX = "model.language_model."
TINY_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "patch_size": 2,
    "num_position_embeddings": 4,
}
MODELS = {"qwen3_5_text": Qwen3_5ForConditionalGeneration, "qwen3_5_moe_text": Qwen3_5MoeForConditionalGeneration}
STAGING_BYTES = 64 << 20


def save_random_hub_target(folder, text_config, *, shards, vision=TINY_VISION, device="cpu", seed=0):
    """Makes each tensor on `device` and streams it to its shard, one thread per shard. Returns the bytes written."""
    model_class = MODELS[text_config.model_type]
    config = model_class.config_class(
        text_config=text_config.to_dict() | {"dtype": "bfloat16", "mtp_num_hidden_layers": 1},
        vision_config=vision | {"out_hidden_size": text_config.hidden_size},
        tie_word_embeddings=text_config.tie_word_embeddings,
        architectures=[model_class.__name__],
    )
    config.save_pretrained(folder)
    shapes = _tensor_shapes(config)
    total = sum(_byte_count(name, shape) for name, shape in shapes.items())

    files, written = {}, 0
    for name, shape in shapes.items():
        file = f"model.safetensors-{written * shards // total + 1:05}-of-{shards:05}.safetensors"
        files.setdefault(file, {})[name] = shape
        written += _byte_count(name, shape)
    with ThreadPoolExecutor(len(files)) as pool:
        list(pool.map(lambda file: _write_shard(folder / file, files[file], device, seed), files))

    index = {"metadata": {"total_size": total}, "weight_map": {name: file for file in files for name in files[file]}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")
    return total


def _tensor_shapes(config):
    with torch.device("meta"):
        model = MODELS[config.text_config.model_type](config)
    shapes = {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}

    # The multi-token-prediction head, which transformers does not build: one attention layer behind a projection.
    hidden = config.text_config.hidden_size
    layer = f"{TEXT_PREFIX}layers.{config.text_config.layer_types.index('full_attention')}."
    shapes |= {name.replace(layer, "mtp.layers.0."): shape for name, shape in shapes.items() if name.startswith(layer)}
    shapes["mtp.fc.weight"] = (hidden, 2 * hidden)
    return shapes | {
        f"mtp.{norm}.weight": (hidden,) for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    }


def _is_f32(name):
    return name.endswith(("linear_attn.A_log", "linear_attn.norm.weight"))


def _byte_count(name, shape):
    return math.prod(shape) * (4 if _is_f32(name) else 2)


def _write_shard(path, shapes, device, seed):
    """The safetensors package wants a whole shard in host memory first; this needs only a small buffer."""
    names = sorted(shapes, key=lambda name: (not _is_f32(name), name))  # Wider types first keeps tensors aligned.
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name in names:
        end = offset + _byte_count(name, shapes[name])
        header[name] = {
            "dtype": "F32" if _is_f32(name) else "BF16",
            "shape": shapes[name],
            "data_offsets": [offset, end],
        }
        offset = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)

    staging = torch.empty(min(STAGING_BYTES, offset), dtype=torch.uint8, pin_memory=device != "cpu")
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name in names:
            tensor = random_tensor(name, shapes[name], seed=seed, device=device, unit_offset_norms=True)
            tensor = tensor.float() if _is_f32(name) else tensor
            for piece in tensor.flatten().view(torch.uint8).split(len(staging)):
                file.write(staging[: len(piece)].copy_(piece).numpy())
