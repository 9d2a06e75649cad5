"""Quantises a model, trains adapters on it and runs it, and then continues a text, all through the C API.

usage: from_python.py LIBENGINE_C MODEL LANGUAGE_MODEL
MODEL has one float32 input and one float32 output, each [batch, features].
"""

import sys
from ctypes import CDLL, POINTER, Structure, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p

import numpy as np

library, model_path, language_path = sys.argv[1:]
engine = CDLL(library)
engine.engine_last_error.restype = c_char_p
ENGINE_FLOAT32 = 11


class Tensor(Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("rank", c_int32), ("shape", POINTER(c_int64)))


class Port(Structure):
    _fields_ = (("name", c_char_p), ("dtype", c_int32), ("rank", c_int32), ("shape", POINTER(c_int64)))


class Generation(Structure):
    _fields_ = (
        ("text", c_char_p),
        ("length", c_size_t),
        ("ids", c_void_p),
        ("count", c_size_t),
        ("stop", c_int32),
    )


def call(name: str, *arguments: object) -> None:
    if engine[f"engine_{name}"](*arguments) != 0:
        raise RuntimeError(engine.engine_last_error().decode())


def make(name: str, *arguments: object) -> c_void_p:
    """A longer program would pass each of these to its `free` function."""
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def view(array: np.ndarray) -> object:
    """The engine reads and writes the array's own memory."""
    assert array.dtype == np.float32 and array.flags.c_contiguous
    return byref(Tensor(array.ctypes.data, ENGINE_FLOAT32, array.ndim, array.ctypes.shape_as(c_int64)))


def batch_for(ports: str, model: c_void_p) -> np.ndarray:
    first = POINTER(Port)()
    call(ports, model, byref(first), byref(c_size_t()))
    rows, features = first[0].shape[:2]
    return np.random.default_rng(1).standard_normal((8 if rows == -1 else rows, features), np.float32)


ONE = c_size_t(1)
model = make("model_load", model_path.encode(), 0)
x, target = batch_for("model_inputs", model), batch_for("model_outputs", model)
small = make("model_quantize", model, b"int8", view(x), ONE)
trainer = make("trainer_create", make("model_add_lora", small, c_int64(8)), b"mse", b"adam", c_double(0.02))
for _ in range(300):
    call("trainer_step", trainer, view(x), ONE, view(target), None)

for name, each in ("before", small), ("after", make("trainer_model", trainer)):
    y = np.empty_like(target)
    call("session_run", make("session_create", each), view(x), ONE, view(y), ONE)
    print(f"mean squared error {name} training: {np.mean((y - target) ** 2):.2f}")

prompt = b"Once upon a time"
ids, count = POINTER(c_int64)(), c_size_t()
tokenizer = make("tokenizer_load", language_path.encode())
call("tokenizer_encode", tokenizer, prompt, c_size_t(len(prompt)), 0, byref(ids), byref(count))
print("ids:", np.ctypeslib.as_array(ids, (count.value,)).tolist())
generator = make("generator_create", make("language_model_load", language_path.encode(), 0, c_int64(48)))
story = Generation()
call("generator_generate", generator, ids, count, None, byref(story))
print((prompt + story.text).decode())
