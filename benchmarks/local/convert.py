"""A model's weights as a GGUF file. llama.cpp's own converter needs PyTorch and its source tree; this needs neither."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal

# By the model_type in config.json: llama.cpp's architecture, and its name for the tokenizer's splitting rules.
_FAMILIES = {
    "llama": (gguf.MODEL_ARCH.LLAMA, "smollm"),
    "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
    "granite": (gguf.MODEL_ARCH.GRANITE, "gpt-2"),
}


def write_gguf(snapshot: Path, target: Path) -> None:
    """`snapshot` is a download of a SmolLM2, SmolLM3 or Granite 3 repository, whose weights are bfloat16."""
    config = json.loads((snapshot / "config.json").read_text(encoding="utf-8"))
    architecture, splitter = _FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    _add_shape(writer, config)
    if architecture == gguf.MODEL_ARCH.GRANITE:
        _add_multipliers(writer, config)
    _add_tokenizer(writer, snapshot, splitter)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for shard in sorted(snapshot.glob("*.safetensors")):
        for name, tensor in SafetensorsLocal(shard).tensors.items():
            _add_tensor(writer, f"{names[name.removesuffix('.weight')]}.weight", tensor, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_multipliers(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    """Granite is Llama with four of its steps scaled by constants."""
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, snapshot: Path, splitter: str) -> None:
    tokenizer = json.loads((snapshot / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = {id_: (text, gguf.TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        is_control = added["special"] or added["content"].startswith("<|")
        tokens[added["id"]] = added["content"], gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([tokens[id_][0] for id_ in range(len(tokens))])
    writer.add_token_types([tokens[id_][1] for id_ in range(len(tokens))])
    gguf.SpecialVocab(snapshot, load_merges=True).add_to_gguf(writer)


def _add_tensor(writer: gguf.GGUFWriter, name: str, tensor: LocalTensor, config: dict[str, Any]) -> None:
    bfloat16 = gguf.GGMLQuantizationType.BF16
    data = tensor.mmap_bytes()
    if len(tensor.shape) == 1:
        writer.add_tensor(name, gguf.dequantize(np.asarray(data), bfloat16))
        return
    rows = data.reshape(tensor.shape[0], -1)
    if name.endswith(("attn_q.weight", "attn_k.weight")):
        # Transformers keeps the two halves of a head's rotary pairs apart; llama.cpp interleaves them.
        heads = config["num_attention_heads" if "attn_q" in name else "num_key_value_heads"]
        rows = rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
    writer.add_tensor(name, rows, raw_dtype=bfloat16)
