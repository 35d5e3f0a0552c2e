"""Real models at 8 bits, each with a task that either engine can do. The benchmark times these."""

import json
import re
import subprocess
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import qfuse
import qfuse.torch
import torch
import transformers
from diffusers import FluxTransformer2DModel
from PIL import Image, ImageDraw
from scipy.signal import resample_poly
from sdnq import load_sdnq_model, save_sdnq_model, sdnq_post_load_quant

from .checking import Calling, measure

ANY = torch.export.Dim.DYNAMIC
POLICY = {"quantization": {"bits": 8, "group_size": 64}}
# Of the largest difference, relative to the largest value.
INT8_LIMIT = 5e-2
SPEECH = "please open the window and turn on the light"
QUESTIONS = {
    "Translate to German: The house is wonderful.": "Haus",
    "Answer the question. What color is the sky on a clear day?": "blue",
}


@dataclass(frozen=True)
class Case:
    """`task` takes `run(*inputs, entry=...)`, and `eager` is the usual way to do it in PyTorch."""

    library: Path
    task: Callable[[Callable[..., Any]], Any]
    eager: Callable[[], Any]
    judge: Callable[[Any, Any], str]


def export_at_8_bits(modules: Any, examples: Any, library: Path, dynamic_shapes: Any) -> None:
    policy = library.with_suffix(".json")
    policy.write_text(json.dumps(POLICY))
    qfuse.torch.export(modules, examples, library, config=policy, dynamic_shapes=dynamic_shapes)


def draw_pictures() -> list[Image.Image]:
    """A clock, a target, a chessboard and a flag."""
    pictures = [Image.new("RGB", (224, 224), "white") for _ in range(4)]
    clock, target, board, flag = map(ImageDraw.Draw, pictures)
    clock.ellipse((12, 12, 212, 212), outline="black", width=8)
    for hour in range(1, 13):
        x, y = 112 + 78 * np.sin(hour * np.pi / 6), 112 - 78 * np.cos(hour * np.pi / 6)
        clock.text((x, y), str(hour), "black", anchor="mm", font_size=22)
    clock.line((112, 55, 112, 112, 150, 130), "black", 5)
    for ring in range(0, 110, 12):
        target.ellipse((ring, ring, 224 - ring, 224 - ring), "red" if ring % 24 else "white")
    for x, y in np.ndindex(8, 8):
        board.rectangle((28 * x, 28 * y, 28 * x + 28, 28 * y + 28), ("black", "white")[(x + y) % 2])
    flag.line((40, 10, 40, 224), "gray", 5)
    flag.polygon((42, 15, 190, 55, 42, 100), "blue")
    return pictures


def make_vit(library: Path) -> Case:
    name = "google/vit-base-patch16-224"
    model = transformers.ViTForImageClassification.from_pretrained(name).eval()
    processor = transformers.ViTImageProcessorPil.from_pretrained(name)
    pixels = processor(draw_pictures(), return_tensors="pt").pixel_values
    export_at_8_bits(model, (pixels,), library, dynamic_shapes=[{0: ANY}])

    def judge(found: Any, expected: torch.Tensor) -> str:
        assert (found.argmax(1) == expected.argmax(1).numpy()).all()
        error = measure(found, expected)
        assert error <= INT8_LIMIT, error
        labels = [model.config.id2label[best].split(",")[0] for best in found.argmax(1)]
        return f"{labels}, {error:.1e}"

    return Case(library, lambda run: run(pixels)[0], lambda: model(pixels).logits, judge)


def start_decoding(model: Any, encoded: torch.Tensor, tokens: torch.Tensor) -> list[torch.Tensor]:
    return continue_decoding(model, encoded, tokens)


def continue_decoding(
    model: Any, encoded: torch.Tensor, tokens: torch.Tensor, *past: torch.Tensor
) -> list[torch.Tensor]:
    """The last logits, then the keys and values of each block's own attention, and at the start
    also those of the encoder's states."""
    caches = [transformers.DynamicCache(), transformers.DynamicCache()]
    blocks = len(past) // 4
    for number in range(2 * blocks):
        caches[number // blocks].update(past[2 * number], past[2 * number + 1], number % blocks)
    cache = transformers.EncoderDecoderCache(*caches)
    logits = model(encoder_outputs=(encoded,), decoder_input_ids=tokens, cache=cache).logits
    layers = [layer for own in caches[: 1 if past else 2] for layer in own.layers]
    return [logits[:, -1], *(tensor for layer in layers for tensor in (layer.keys, layer.values))]


def export_generator(model: Any, given: torch.Tensor, is_dynamic: bool, library: Path) -> None:
    """Three entries, which share their weights."""
    entries = {
        "encode": Calling(lambda own, x: own.get_encoder()(x)[0], model),
        "start": Calling(start_decoding, model),
        "step": Calling(continue_decoding, model),
    }
    encoded, tokens = entries["encode"](given), torch.zeros(1, 3, dtype=torch.long)
    past = [tensor.clone() for tensor in entries["start"](encoded, tokens)[1:]]
    examples = {
        "encode": (given,),
        "start": (encoded, tokens),
        "step": (encoded, tokens[:, :1], *past),
    }
    length, count = ANY if is_dynamic else None, len(past) // 2
    axes = {
        "encode": [{1: length}],
        "start": [{1: length}, {1: ANY}],
        "step": [{1: length}, {}, *[{2: ANY}] * count, *[{2: length}] * count],
    }
    shapes = {entry: {"inputs": tuple(own)} for entry, own in axes.items()}
    export_at_8_bits(entries, examples, library, dynamic_shapes=shapes)


def generate(
    run: Callable[..., Any], given: torch.Tensor, prompt: list[int], end: int
) -> list[int]:
    (encoded,) = run(given, entry="encode")
    logits, *past = run(encoded, np.array([prompt]), entry="start")
    tokens = [int(logits.argmax())]
    while tokens[-1] != end and len(tokens) < 40:
        logits, *own = run(encoded, np.array([tokens[-1:]]), *past, entry="step")
        past[: len(own)] = own
        tokens.append(int(logits.argmax()))
    return tokens


def generate_eagerly(model: Any, given: torch.Tensor, prompt: list[int], end: int) -> list[int]:
    """With transformers' cache, and without the overhead of its `generate`."""
    encoded, cache, new, tokens = model.get_encoder()(given), None, prompt, list[int]()
    while tokens[-1:] != [end] and len(tokens) < 40:
        ids = torch.tensor([new])
        step = model(encoder_outputs=encoded, decoder_input_ids=ids, cache=cache)
        cache, new = step.cache, [int(step.logits[0, -1].argmax())]
        tokens += new
    return tokens


def make_whisper(library: Path) -> Case:
    name, file = "openai/whisper-tiny", library.with_suffix(".wav")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name).eval()
    processor = transformers.WhisperProcessor.from_pretrained(name)
    subprocess.check_call(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file, SPEECH])
    with wave.open(str(file)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
        samples = resample_poly(samples, 16000, sound.getframerate())
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    export_generator(model, features, False, library)
    marks = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    task = features, processor.tokenizer.convert_tokens_to_ids(marks), model.config.eos_token_id

    def judge(found: list[int], expected: list[int]) -> str:
        text = processor.decode(found, skip_special_tokens=True).strip()
        assert found == expected and re.findall(r"\w+", text.lower()) == SPEECH.split(), text
        return repr(text)

    return Case(
        library, lambda run: generate(run, *task), lambda: generate_eagerly(model, *task), judge
    )


def make_t5(library: Path) -> Case:
    name = "google/flan-t5-small"
    model = transformers.T5ForConditionalGeneration.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    asked = [tokenizer(question, return_tensors="pt").input_ids for question in QUESTIONS]
    export_generator(model, asked[0], True, library)
    ends = [model.config.decoder_start_token_id], model.config.eos_token_id

    def judge(found: list[list[int]], expected: list[list[int]]) -> str:
        answers = [tokenizer.decode(tokens, skip_special_tokens=True) for tokens in found]
        assert found == expected, answers
        assert all(word in own for word, own in zip(QUESTIONS.values(), answers, strict=True)), (
            answers
        )
        return str(answers)

    return Case(
        library,
        lambda run: [generate(run, ids, *ends) for ids in asked],
        lambda: [generate_eagerly(model, ids, *ends) for ids in asked],
        judge,
    )


def make_flux(library: Path) -> Case:
    sizes = {"attention_head_dim": 64, "num_attention_heads": 4, "axes_dims_rope": (8, 28, 28)}
    texts = {"joint_attention_dim": 256, "pooled_projection_dim": 128}
    floats = FluxTransformer2DModel(num_layers=2, num_single_layers=2, **sizes, **texts)
    folder = library.with_suffix("")
    save_sdnq_model(sdnq_post_load_quant(floats, weights_dtype="int8"), str(folder))
    model = load_sdnq_model(str(folder), FluxTransformer2DModel, dtype=torch.float32).eval()

    def make_inputs(batch: int, side: int, words: int) -> list[torch.Tensor]:
        places = torch.cartesian_prod(torch.zeros(1), *[torch.arange(float(side))] * 2)
        shapes = (batch, side * side, 64), (batch, words, 256), (batch, 128)
        return [*map(torch.randn, shapes), torch.rand(batch), places, torch.zeros(words, 3)]

    axes = [{0: ANY, 1: ANY}, {0: ANY, 1: ANY}, *[{0: ANY}] * 4]
    qfuse.torch.export(model, make_inputs(2, 5, 7), library, dynamic_shapes=axes)
    inputs = make_inputs(1, 16, 32)

    def judge(found: Any, expected: torch.Tensor) -> str:
        error = measure(found, expected)
        assert error <= INT8_LIMIT, error
        return f"{error:.1e}"

    return Case(library, lambda run: run(*inputs)[0], lambda: model(*inputs).sample, judge)


CASES = {"vit": make_vit, "whisper": make_whisper, "t5": make_t5, "flux": make_flux}


def check(out: Path, pattern: str) -> None:
    for name, make in CASES.items():
        if pattern in name:
            case = make(out / f"{name}.so")
            found = case.task(qfuse.load(case.library).run)
            print(f"{name}: {case.judge(found, case.eager())}", flush=True)
