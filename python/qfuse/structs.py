"""The structs of the C API, field for field."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p

Cancel = ctypes.CFUNCTYPE(c_int, c_void_p)


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("threads", c_int32),
        ("parallel_for", c_void_p),
        ("parallel_for_context", c_void_p),
        ("variant", c_char_p),
    )


class LayerInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("bits", c_int32),
        ("name", c_char_p),
        ("n", c_int64),
        ("k", c_int64),
        ("group_size", c_int64),
        ("activations", c_char_p),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("has_logits", c_int32),
        ("vocabulary_size", c_int64),
        ("hidden_size", c_int64),
        ("max_positions", c_int64),
        ("bytes_per_token", c_int64),
        ("hidden_states", POINTER(c_int32)),
        ("hidden_state_count", c_int64),
        ("stop_tokens", POINTER(c_int32)),
        ("stop_token_count", c_int64),
        ("state_bytes", c_int64),
        ("has_coordinates", c_int32),
        ("deepstack_count", c_int32),
    )


class TowerInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("deepstack_count", c_int32),
        ("embedding_size", c_int64),
        ("token_side", c_int64),
        ("image_side", c_int64),
    )


class Image(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("height", c_int64),
        ("width", c_int64),
        ("pixels", c_void_p),
        ("embeddings", c_void_p),
        ("deepstack", c_void_p),
        ("cancel", Cancel),
        ("cancel_context", c_void_p),
    )


class Batch(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("all_logits", c_int32),
        ("count", c_int64),
        ("tokens", c_void_p),
        ("embeddings", c_void_p),
        ("positions", c_void_p),
        ("mask", c_void_p),
        ("logits", c_void_p),
        ("hidden", c_void_p),
        ("cancel", Cancel),
        ("cancel_context", c_void_p),
        ("coordinates", c_void_p),
        ("deepstack", c_void_p),
    )


class EntryInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("input_count", c_int32),
        ("output_count", c_int32),
        ("name", c_char_p),
        ("row_multiple", c_int64),
    )


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("rows_per_multiple", c_int64),
    )


class CacheInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("max_tokens", c_int64),
        ("free_tokens", c_int64),
        ("used_bytes", c_int64),
    )


class Bias(ctypes.Structure):
    _fields_ = (("token", c_int32), ("amount", c_float), ("only_first", c_int32))


class Sampling(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("repetition_penalty", c_float),
        ("presence_penalty", c_float),
        ("frequency_penalty", c_float),
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("seed", c_uint64),
        ("biases", POINTER(Bias)),
        ("bias_count", c_int64),
        ("stop_tokens", POINTER(c_int32)),
        ("stop_token_count", c_int64),
        ("min_tokens", c_int64),
    )


class Draw(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("logits", c_void_p),
        ("tokens", c_void_p),
        ("count", c_int64),
        ("made", c_int64),
        ("mask", c_void_p),
        ("token", c_int32),
        ("is_stop", c_int32),
    )


class ChatOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("context_tokens", c_int64),
        ("max_tokens", c_int64),
        ("sampling", POINTER(Sampling)),
        ("stop_strings", POINTER(c_char_p)),
        ("stop_string_count", c_int64),
        ("variables", c_char_p),
    )


class Piece(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("ending", c_int32),
        ("thought", c_void_p),
        ("text", c_void_p),
        ("thought_size", c_int64),
        ("text_size", c_int64),
        ("prompt_tokens", c_int64),
        ("reused_tokens", c_int64),
        ("answer_tokens", c_int64),
        ("dropped_turns", c_int64),
    )


class EmbeddingInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("is_normalized", c_int32),
        ("width", c_int64),
        ("label_count", c_int64),
        ("max_tokens", c_int64),
    )


class Passages(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("count", c_int64),
        ("texts", POINTER(c_char_p)),
        ("tokens", POINTER(c_void_p)),
        ("sizes", POINTER(c_int64)),
        ("types", POINTER(c_void_p)),
        ("adapters", POINTER(c_char_p)),
        ("results", c_void_p),
        ("token_counts", c_void_p),
        ("cancel", Cancel),
        ("cancel_context", c_void_p),
    )
