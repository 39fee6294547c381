"""Writes a finished run's model as a folder that transformers' from_pretrained loads."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from skerry.errors import InputError
from skerry.export.companions import write_companions
from skerry.reading.files import load
from skerry.reading.stored import Array, Folder

Weights = dict[str, Array]
Json = dict[str, Any]


# The options that the files of version 0.1.0 do not state.
PLAIN_LLAMA = {
    "attention-bias": "none",
    "mlp-bias": "false",
    "qk-norm": "false",
    "window": "none",
    "window-layers": "all",
    "activation": "silu",
    "rope-scaling": "none",
}


def _original_config(options: dict[str, str]) -> Json:
    """The config.json that training started from, whose other fields the export keeps."""
    original: Json = json.loads(options.get("hugging_face_config", "{}"))
    return original


def _corrections(options: dict[str, str], config: Json) -> Json:
    """Replaces those fields of the original that would overrule the config of the trained model."""
    trained = {
        "is_causal": True,
        "num_hidden_layers": int(options["layers"]),
        "num_attention_heads": int(options["heads"]),
        "hidden_size": int(options["width"]),
    }
    if "n_positions" in config:
        trained["max_position_embeddings"] = config["n_positions"]
    return {name: value for name, value in trained.items() if name in _original_config(options)}


def _fold_factors(options: dict[str, str], weights: Weights) -> Weights:
    """Moves CompleteP's factors into the weights, since transformers' models have no place for them."""
    if options.get("parametrisation", "standard") == "standard":
        return weights
    width = int(options["width"])
    width_ratio = width / int(options["base-width"])
    depth_ratio = int(options["layers"]) / int(options["base-layers"])
    on_queries = int(options.get("head-size", width // int(options["heads"]))) ** -0.5
    # The output layer may be the embedding, so the last norm takes its factor. A norm of the queries would
    # undo a factor before it.
    factors = {
        "ln_f": 1 / width_ratio,
        "norm": 1 / width_ratio,
        "q_norm" if options.get("qk-norm") == "true" else "q_proj": on_queries,
    } | dict.fromkeys(["c_proj", "o_proj", "down_proj"], 1 / depth_ratio)
    folded = {}
    for name, values in weights.items():
        layer = name.split(".")[-2]
        folded[name] = values * np.float32(factors.get(layer, 1))
        if layer == "c_attn":
            folded[name][:width] *= np.float32(on_queries)
    return folded


def _as_gpt2(options: dict[str, str], weights: Weights) -> tuple[Json, Weights]:
    """transformers keeps linear weights as [inputs, outputs], and always has biases."""
    positions = "transformer.wpe.weight"
    if (unused := weights.pop("transformer.wpe.unused", None)) is not None:
        weights[positions] = np.concatenate([weights[positions], unused])
    for name, values in list(weights.items()):
        if name.endswith(".weight") and not name.endswith(("wte.weight", "wpe.weight")):
            weights.setdefault(name.removesuffix("weight") + "bias", np.zeros(len(values), np.float32))
            weights[name] = np.ascontiguousarray(values.T)
    config: Json = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_layer": int(options["layers"]),
        "n_head": int(options["heads"]),
        "n_embd": int(options["width"]),
        "n_positions": len(weights[positions]),
        "vocab_size": len(weights["transformer.wte.weight"]),
        "activation_function": "gelu_new" if options["gelu"] == "tanh" else "gelu",
    }
    config |= _corrections(options, config)
    return config | dict.fromkeys(
        ["attn_pdrop", "embd_pdrop", "resid_pdrop"], float(options["dropout"])
    ), weights


def _llama_family(options: dict[str, str]) -> Json:
    """The fields of a family of transformers that has the model's biases, norms and window."""
    biases, has_mlp_bias = options["attention-bias"], options["mlp-bias"] == "true"
    has_norms, has_window = options["qk-norm"] == "true", options["window"] != "none"
    is_plain = biases == "none" and not has_mlp_bias and not has_norms
    heads_divide_width = int(options["width"]) % int(options["heads"]) == 0
    fits = {
        "llama": biases != "qkv" and not has_norms and not has_window and heads_divide_width,
        "mistral": is_plain and options["window-layers"] == "all",
        "ministral": is_plain,
        "qwen2": biases == "qkv" and not has_mlp_bias and not has_norms,
        "qwen3": biases != "qkv" and not has_mlp_bias and has_norms,
    }
    original = _original_config(options).get("model_type", "")
    family = next((name for name in [original, *fits] if fits.get(name)), None)
    if family is None:
        raise InputError(
            "no family of transformers has this model's combination of model.attention-bias, model.mlp-bias, "
            "model.qk-norm, model.window and model.heads; use its model.safetensors as it is"
        )

    fields: Json = {"model_type": family, "architectures": [f"{family.capitalize()}ForCausalLM"]}
    if family in ("llama", "qwen3"):
        fields["attention_bias"] = biases == "all"
    if family == "llama":
        fields["mlp_bias"] = has_mlp_bias
    if family in ("llama", original):  # the original has the window's fields
        return fields
    fields["sliding_window"] = int(options["window"]) if has_window else None
    if family != "mistral":
        sliding = options["window-layers"].split(",") if has_window else []
        fields["layer_types"] = [
            "sliding_attention" if sliding == ["all"] or str(layer) in sliding else "full_attention"
            for layer in range(int(options["layers"]))
        ]
    if family.startswith("qwen"):
        fields["use_sliding_window"] = has_window
    return fields


def _rotary_positions(options: dict[str, str]) -> Json:
    theta = float(options["rope-theta"])
    scaling = None if options["rope-scaling"] == "none" else json.loads(options["rope-scaling"])
    fields: Json = {}
    if scaling and scaling["rope_type"] == "dynamic":
        fields["max_position_embeddings"] = scaling.pop("original_max_position_embeddings")
    fields["rope_parameters"] = (scaling or {"rope_type": "default"}) | {"rope_theta": theta}
    return fields | {"rope_theta": theta, "rope_scaling": scaling}  # the last two are for transformers 4


def _as_llama(options: dict[str, str], weights: Weights) -> tuple[Json, Weights]:
    options = PLAIN_LLAMA | options
    config = {
        "num_hidden_layers": int(options["layers"]),
        "num_attention_heads": int(options["heads"]),
        "num_key_value_heads": int(options["kv-heads"]),
        "head_dim": int(options["head-size"]),
        "hidden_size": int(options["width"]),
        "intermediate_size": int(options["hidden"]),
        "hidden_act": options["activation"].replace("gelu-tanh", "gelu_pytorch_tanh"),
        "vocab_size": len(weights["model.embed_tokens.weight"]),
        "rms_norm_eps": float(options["norm-eps"]),
        "tie_word_embeddings": options["tie"] == "true",
        "attention_dropout": float(options["dropout"]),
        "pad_token_id": None if options["pad-token"] == "none" else int(options["pad-token"]),
    }
    return _llama_family(options) | config | _rotary_positions(options) | _corrections(
        options, config
    ), weights


def hugging_face(run_folder: Folder, out: Folder) -> None:
    """Writes the weights, config and tokenizer of a built-in GPT or Llama into a new or empty folder."""
    run, out = load(run_folder), Path(out).expanduser()
    convert = {"gpt": _as_gpt2, "llama": _as_llama}.get(str(run.config["model.kind"]))
    if convert is None:
        raise InputError(
            f"{run.name} has model.kind {run.config['model.kind']}, and only gpt and llama can be exported; "
            "load its model.safetensors into your module with load_state_dict"
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty; name a new folder, or empty it")
    weights = run.weights()
    with safe_open(run.folder / "model.safetensors", "numpy") as file:
        metadata = file.metadata()
    if "subspace" in metadata:
        raise InputError(
            f"{run.name} was trained with pipeline.codec = subspace, whose projections are part of the model "
            "and which transformers lacks; use skerry eval and skerry sample, or train with another codec"
        )
    options = {key.removeprefix("model."): text for key, text in metadata.items()}
    config, weights = convert(options, _fold_factors(options, weights))

    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial", dir=out) as scratch:
        draft = Path(scratch)
        start: Json = {}
        original = json.loads(metadata.get("hugging_face_config", "{}"))
        # lm-eval scores windows of this length, and a family's usual one is far beyond what the model saw.
        if config["model_type"] == "llama" or (config["model_type"] != "gpt2" and not original):
            start["max_position_embeddings"] = int(metadata.get("model.context", 2048))
        config = start | original | config | {"dtype": "float32", "torch_dtype": "float32"}
        write_companions(run, metadata, config, draft)
        # The library's save_file would make a file that only its owner can read.
        (draft / "model.safetensors").write_bytes(save(weights, {"format": "pt"}))
        for written in draft.iterdir():
            written.rename(out / written.name)
