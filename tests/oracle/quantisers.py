"""Quantises a model with the formats' own tools, and decodes the result with their own decoders.

    python tests/oracle/quantisers.py SOURCE OUT FORMAT...

Each OUT/FORMAT is then a model folder, whose `decoded.safetensors` holds every quantised matrix in FP32. The tools
patch transformers as they are imported, so tests run this file as a program.
"""

import functools
import importlib
import importlib.util
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENIZER = Path(__file__).resolve().parents[1] / "fixtures" / "text" / "qwen-kind"
# AutoAWQ and GPTQModel are installed apart, since PEFT and transformers try to use them wherever they find them.
DECODERS = Path(sys.prefix) / "decoders"


def load(source):
    return AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)


def tensors_of(folder):
    return {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}


def modules_with(tensors, ending):
    return [name.removesuffix(ending) for name in tensors if name.endswith(ending)]


def edit_quantization_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = change(config["quantization_config"])
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def import_alone(name, *packages):
    """Imports a module without the __init__.py of `packages`, which would need every kernel library."""
    with mock.patch.object(sys, "path", [*sys.path, str(DECODERS)]):
        for package in packages:
            if package not in sys.modules:
                sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
        return importlib.import_module(name)


def extremes(weight, settings):
    """The least and the largest value under each of compressed-tensors' scales."""
    rows, cols = weight.shape
    height, width = {
        "tensor": (rows, cols),
        "channel": (1, cols),
        "block": settings.block_structure,
    }.get(settings.strategy, (1, settings.group_size))
    padded = torch.nn.functional.pad(weight, (0, -cols % width, 0, -rows % height))
    tiles = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    return tiles.amin((1, 3)), tiles.amax((1, 3))


@torch.no_grad()
def with_compressed_tensors(schemes, source, out):
    """Rounds to nearest. `schemes` gives, for each target, a preset's name and any changes to its weights' settings."""
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.entrypoints.convert import CompressedTensorsDequantizer
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    groups = {}
    for target, (preset, changes) in schemes.items():
        scheme = groups[f"group_{len(groups)}"] = preset_name_to_scheme(preset, [target])
        scheme.weights = type(scheme.weights)(**scheme.weights.model_dump(exclude_unset=True) | changes)
    model = load(source)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for module in model.modules():
        if not hasattr(module, "quantization_scheme"):
            continue
        settings, weight = module.quantization_scheme.weights, module.weight
        global_scale = getattr(module, "weight_global_scale", None)
        if global_scale is not None:
            global_scale.copy_(generate_gparam(weight.min().float(), weight.max().float()))
        scale, zero_point = calculate_qparams(*extremes(weight, settings), settings, global_scale)
        module.weight_scale.copy_(scale.view_as(module.weight_scale))
        module.weight_zero_point.copy_(zero_point.view_as(module.weight_zero_point))
        for name in ("input_scale", "input_global_scale"):
            if hasattr(module, name):
                getattr(module, name).fill_(3)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(out)
    compressor.update_config(out)

    tensors = tensors_of(out)
    names = [f"{module}.weight" for module in modules_with(tensors, ".weight_scale")]
    # The decoder takes every matrix that it is given for a quantised one, the embedding too.
    quantised = {name: tensor for name, tensor in tensors.items() if name.rpartition(".")[0] + ".weight" in names}
    decoded = CompressedTensorsDequantizer(out, dtype=torch.float32).process(quantised)
    return {name: decoded[name] for name in names}


def compressed(preset, **changes):
    return functools.partial(with_compressed_tensors, {"Linear": (preset, changes)})


def per_tensor_fp8(source, out):
    """The `fp8` method without blocks has compressed-tensors' tensors under another config."""
    decoded = compressed("FP8")(source, out)
    edit_quantization_config(out, lambda _: {"quant_method": "fp8", "activation_scheme": "static"})
    return decoded


def with_modelopt(recipe, source, out):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight

    model = load(source)
    tokens = torch.randint(model.config.vocab_size, (4, 64), generator=torch.Generator().manual_seed(0))
    export_hf_checkpoint(mtq.quantize(model, getattr(mtq, recipe), lambda model: model(tokens)), export_dir=out)

    tensors, decoded = tensors_of(out), {}
    for module in modules_with(tensors, ".weight_scale"):
        values, scale = tensors[f"{module}.weight"], tensors[f"{module}.weight_scale"]
        if values.dtype == torch.uint8:
            packed = mtq.qtensor.NVFP4QTensor(torch.Size([len(values), 2 * values.shape[1]]), torch.float32, values)
            global_scale = tensors[f"{module}.weight_scale_2"]
            weight = packed.dequantize(scale=scale, double_scale=global_scale, block_sizes={-1: 16})
        else:
            weight = from_quantized_weight(values, scale.reshape(-1, 1), "fp8", torch.float32)
        decoded[f"{module}.weight"] = weight
    return decoded


def decode_with_autoawq(folder):
    decode, tensors, decoded = import_alone("awq.utils.packing_utils", "awq").dequantize_gemm, tensors_of(folder), {}
    for module in modules_with(tensors, ".qweight"):
        words, zero_points, scales = (tensors[f"{module}.{name}"] for name in ("qweight", "qzeros", "scales"))
        decoded[f"{module}.weight"] = decode(words, zero_points, scales.float(), 4, len(words) // len(scales)).T
    return decoded


def decode_with_gptqmodel(folder):
    convert = import_alone("gptqmodel.utils.model_dequant", "gptqmodel", "gptqmodel.quantization").convert_gptq_file
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    decoded = convert(folder / "model.safetensors", torch.float32, config, "cpu")
    return {f"{module}.weight": decoded[f"{module}.weight"] for module in modules_with(tensors_of(folder), ".qweight")}


@torch.no_grad()
def decode_with_auto_round(folder):
    """Its layers have no decoder apart from their forward pass, so each multiplies the identity, without its bias."""
    model = AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", dtype=torch.float16)
    layers = {module: model.get_submodule(module) for module in modules_with(tensors_of(folder), ".qweight")}
    for layer in layers.values():
        if layer.bias is not None:
            layer.bias.zero_()
    return {f"{name}.weight": layer(torch.eye(layer.infeatures).half()).T for name, layer in layers.items()}


def with_auto_round(layout, decode, source, out, *, bits=4, sym=True, group_size=32):
    from auto_round import AutoRound

    tool = AutoRound(
        load(source),
        AutoTokenizer.from_pretrained(source if (source / "tokenizer.json").exists() else TOKENIZER),
        scheme={"data_type": "int", "bits": bits, "sym": sym, "group_size": group_size},
        iters=0,
        disable_opt_rtn=True,
        device_map="cpu",
    )
    scratch = out.with_name("scratch")
    tool.quantize_and_save(str(scratch), format=layout)
    next(scratch.rglob("model.safetensors")).parent.rename(out)
    shutil.rmtree(scratch, ignore_errors=True)
    return decode(out)


def auto_round(layout, decode, **settings):
    return functools.partial(with_auto_round, layout, decode, **settings)


def reordered_gptq_v2(source, out):
    """No tool does activation ordering quickly on a CPU, so this shuffles a GPTQ file's groups and calls it v2."""
    auto_round("auto_gptq", decode_with_gptqmodel, sym=False)(source, out)
    tensors, generator = tensors_of(out), torch.Generator().manual_seed(0)
    for name in [name for name in tensors if name.endswith(".g_idx")]:
        tensors[name] = tensors[name][torch.randperm(len(tensors[name]), generator=generator)]
    save_file(tensors, out / "model.safetensors")
    edit_quantization_config(out, lambda config: config | {"desc_act": True, "checkpoint_format": "gptq_v2"})
    return decode_with_gptqmodel(out)


# ModelOpt comes last, since it changes the classes of transformers for good.
FORMATS = {
    "ct-fp8-tensor": compressed("FP8"),
    "ct-fp8-channel": compressed("FP8_DYNAMIC"),
    "ct-fp8-block": compressed("FP8_BLOCK"),
    "ct-int8": compressed("W8A8"),
    "ct-int8-packed": compressed("W8A16", strategy="group", group_size=32),
    "ct-int4": compressed("W4A16", group_size=64),
    "ct-int4-asymmetric": compressed("W4A16_ASYM", group_size=32),
    "ct-nvfp4": compressed("NVFP4"),
    "ct-mxfp4": compressed("MXFP4A16"),
    "ct-mixed": functools.partial(
        with_compressed_tensors, {"re:.*attn.*proj$": ("FP8_DYNAMIC", {}), "re:.*mlp.*proj$": ("NVFP4A16", {})}
    ),
    "fp8-tensor": per_tensor_fp8,
    "awq": auto_round("auto_awq", decode_with_autoawq, sym=False),
    "gptq": auto_round("auto_gptq", decode_with_gptqmodel),
    "gptq-int8": auto_round("auto_gptq", decode_with_gptqmodel, bits=8),
    "gptq-asymmetric": auto_round("auto_gptq", decode_with_gptqmodel, sym=False),
    "gptq-v2-reordered": reordered_gptq_v2,
    "auto-round": auto_round("auto_round", decode_with_auto_round),
    "auto-round-asymmetric": auto_round("auto_round:gptqmodel", decode_with_auto_round, sym=False),
    "auto-round-awq": auto_round("auto_round:auto_awq", decode_with_autoawq, sym=False),
    "modelopt-fp8": functools.partial(with_modelopt, "FP8_DEFAULT_CFG"),
    "modelopt-fp8-channel": functools.partial(with_modelopt, "FP8_PER_CHANNEL_PER_TOKEN_CFG"),
    "modelopt-nvfp4": functools.partial(with_modelopt, "NVFP4_DEFAULT_CFG"),
}


def quantise(name, source, out):
    out.parent.mkdir(parents=True, exist_ok=True)
    decoded = FORMATS[name](source, out)
    assert decoded, f"{name} quantised nothing"
    for file in source.glob("tokenizer*.json"):
        shutil.copyfile(file, out / file.name)
    save_file({name: weight.float().contiguous() for name, weight in decoded.items()}, out / "decoded.safetensors")


if __name__ == "__main__":
    for format_name in sys.argv[3:]:
        quantise(format_name, Path(sys.argv[1]), Path(sys.argv[2]) / format_name)
