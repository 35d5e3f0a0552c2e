"""SmolLM2's logits from qfuse and from llama.cpp, and the divergence between two engines'."""

import ctypes
import json
import logging
import os
import subprocess
import weakref
from collections.abc import Callable
from pathlib import Path

import gguf
import llama_cpp as ll
import numpy as np
import qfuse
from numpy.typing import NDArray

WINDOW = 512

Tokens = NDArray[np.int32]
Floats = NDArray[np.float32]
# From a window of tokens to the logits of each.
Engine = Callable[[Tokens], Floats]


def read_bf16_tensors(path: Path) -> dict[str, Floats]:
    stored = np.memmap(path, np.uint8, "r")
    start = 8 + int(stored[:8].view(np.uint64)[0])
    tensors = {}
    for name, entry in json.loads(stored[8:start].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", name
            halves = stored[start:][slice(*entry["data_offsets"])].view(np.uint16)
            tensors[name] = (np.uint32(halves) << 16).view(np.float32).reshape(entry["shape"])
    return tensors


def write_gguf(source: Path, path: Path, kind: str) -> Path:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds[token in special] for token in range(len(vocabulary))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, values in read_bf16_tensors(source / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and not halves.
            halves = values.reshape(-1, 2, half, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        own = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        stored = gguf.quantize(values, own)
        writer.add_tensor(names.get_name(name, [".weight"]), stored, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def open_llama(path: Path) -> Engine:
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    ll.llama_backend_init()
    model = ll.llama_model_load_from_file(os.fsencode(path), ll.llama_model_default_params())
    options = ll.llama_context_default_params()
    options.n_ctx = options.n_batch = WINDOW
    options.n_threads_batch = os.cpu_count()
    options.flash_attn_type = 0  # It would add up in f16.
    context, batch = ll.llama_init_from_model(model, options), ll.llama_batch_init(WINDOW, 0, 1)
    shape = WINDOW, ll.llama_vocab_n_tokens(ll.llama_model_get_vocab(model))

    def run(tokens: Tokens) -> Floats:
        ll.llama_memory_clear(ll.llama_get_memory(context), True)
        batch.n_tokens = WINDOW
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index], batch.logits[index] = token, index, True
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
        assert ll.llama_decode(context, batch) == 0
        logits = ctypes.cast(ll.llama_get_logits(context), ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(logits, shape).copy()

    def close() -> None:
        ll.llama_free(context)
        ll.llama_model_free(model)

    weakref.finalize(run, close)
    return run


def compile_model(compiler: str, source: Path, library: Path, *flags: str) -> Path:
    subprocess.run([compiler, "compile", source, *flags, "-o", library], check=True)
    return library


def open_qfuse(library: Path) -> Engine:
    model = qfuse.Model(library)
    return lambda tokens: qfuse.Context(model, WINDOW).eval(tokens, all_logits=True).logits


def to_log_probabilities(logits: Floats) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    result: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def measure_divergence(expected: NDArray[np.float64], logits: Floats) -> float:
    """`expected` has the reference's log-probabilities."""
    return float((np.exp(expected) * (expected - to_log_probabilities(logits))).sum(axis=1).mean())
