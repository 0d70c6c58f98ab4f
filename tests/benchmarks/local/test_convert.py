import json

import gguf
import numpy as np

from benchmarks.local.convert import write_gguf

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "max_position_embeddings": 64,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_theta": 10000,
    "rms_norm_eps": 1e-5,
}
TOKENIZER = {
    "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    "added_tokens": [
        {"id": 3, "content": "<|im_end|>", "special": True},
        {"id": 4, "content": "<think>", "special": False},
    ],
}


def save_bfloat16(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        raw = (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


def test_weights_keep_their_values_and_rotary_pairs_are_interleaved(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    rows = np.arange(64).reshape(8, 8)
    layer = {"q_proj": rows, "k_proj": rows[:4], "v_proj": rows[:4]}
    tensors = {f"model.layers.0.self_attn.{name}.weight": values for name, values in layer.items()}
    save_bfloat16(tmp_path / "model.safetensors", tensors | {"model.norm.weight": rows[1]})

    write_gguf(tmp_path, tmp_path / "model.gguf")

    reader = gguf.GGUFReader(tmp_path / "model.gguf")
    assert {t.name: gguf.dequantize(t.data, t.tensor_type).tolist() for t in reader.tensors} == {
        "blk.0.attn_q.weight": rows[[0, 2, 1, 3, 4, 6, 5, 7]].tolist(),
        "blk.0.attn_k.weight": rows[[0, 2, 1, 3]].tolist(),
        "blk.0.attn_v.weight": rows[:4].tolist(),
        "output_norm.weight": rows[1].tolist(),
    }
    assert reader.fields["tokenizer.ggml.tokens"].contents() == ["a", "b", "ab", "<|im_end|>", "<think>"]
    assert reader.fields["tokenizer.ggml.token_type"].contents()[3:] == [
        gguf.TokenType.CONTROL,
        gguf.TokenType.USER_DEFINED,
    ]


def test_granite_keeps_its_multipliers_and_its_end_token(tmp_path):
    multipliers = {
        "attention_multiplier": 0.015625,
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.25,
        "logits_scaling": 8.0,
    }
    config = CONFIG | multipliers | {"model_type": "granite", "eos_token_id": 3}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    rows = np.arange(64).reshape(8, 8)
    save_bfloat16(tmp_path / "model.safetensors", {"model.layers.0.self_attn.q_proj.weight": rows})

    write_gguf(tmp_path, tmp_path / "model.gguf")

    reader = gguf.GGUFReader(tmp_path / "model.gguf")
    expected = {
        "general.architecture": "granite",
        "granite.attention.scale": 0.015625,
        "granite.embedding_scale": 12.0,
        "granite.residual_scale": 0.25,
        "granite.logit_scale": 8.0,
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.eos_token_id": 3,
    }
    assert {key: reader.fields[key].contents() for key in expected} == expected
    [query] = reader.tensors
    assert gguf.dequantize(query.data, query.tensor_type).tolist() == rows[[0, 2, 1, 3, 4, 6, 5, 7]].tolist()
