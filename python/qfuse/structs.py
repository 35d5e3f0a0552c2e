"""The structs of Api.h, field for field."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint32, c_void_p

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
