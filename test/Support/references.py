"""The checkpoints under Models/Inputs, and what their reference implementations made of them.

conformance/reference_models.py writes them. Each folder's expected.npz has some of:

  imageN           RGB bytes, to be scaled to [-1, 1]
  imageN.features  for the tokens imageN.rows: the embedding, and then each deepstack feature
  tokens           with -1 for the tokens of the images that `shown` lists
  prompt           how many of them to prefill; the rest are decoded
  coordinates      of every token, for multimodal RoPE
  logits           of the tokens `rows`
  heads.logits     [head, row]: those of the prediction heads, whose tokens go on in heads.tokens
  experts          [layer, token, rank]: the ones chosen
  PADDED.*         the same inputs and a mask, and the `hidden` `states` from the first real token
"""

import os
from pathlib import Path

import numpy as np
from qfuse import Context, Error, Status

INPUTS = Path(os.environ.get("QFUSE_REFERENCES", Path(__file__).parents[1] / "Models" / "Inputs"))
PADDED = ["left-text", "right-text", "left-image", "right-image"]
LIMIT = 5e-3


def worst_row(found, expected):
    """NaN if any row has one."""
    assert found.shape == expected.shape, (found.shape, expected.shape)
    return np.max(np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1))


class Case:
    def __init__(self, name):
        self.name, self.folder = name, INPUTS / name
        self.inputs = [self.folder]
        if (file := self.folder / "model.gguf").exists():
            self.inputs = [file, *(f"--mmproj={own}" for own in self.folder.glob("mmproj*"))]
        self.expected = dict(np.load(self.folder / "expected.npz"))
        self.images = [key for key in self.expected if key[:-1] == "image"]
        outputs = ["logits"] * ("logits" in self.expected) + ["image"] * bool(self.images)
        outputs += [f"hidden:{state}" for state in self.expected.get("states", [])]
        self.outputs = "--outputs=" + ",".join(outputs)

    def pixels(self, image):
        return self.expected[image].astype(np.float32) / 127.5 - 1

    def shown(self, prefix=""):
        return [f"image{index}" for index in self.expected.get(prefix + "shown", [])]

    def batch(self, model, prefix=""):
        """The arguments of `eval`, with the images as this model's tower sees them."""
        names = [
            name for name in ("tokens", "coordinates", "mask") if prefix + name in self.expected
        ]
        batch = {name: self.expected[prefix + name] for name in names}
        features = [model.encode_image(self.pixels(image)) for image in self.shown(prefix)]
        if not features:
            return batch
        for name in ("embeddings", "deepstack") if model.tower.deepstack_count else ("embeddings",):
            rows = np.concatenate([getattr(image, name) for image in features])
            # Nothing may read the rows of text.
            batch[name] = np.full((len(batch["tokens"]), *rows.shape[1:]), np.nan)
            batch[name][batch["tokens"] < 0] = rows
        return batch

    def features(self, model, image):
        output = model.encode_image(self.pixels(image))
        return np.concatenate([output.embeddings[:, None], output.deepstack], axis=1)

    def logits(self, model):
        """Prefills the prompt, and decodes the rest at the positions that the context gives."""
        batch, prompt = self.batch(model), self.expected["prompt"]
        context = Context(model, len(batch["tokens"]))
        start = {name: rows[:prompt] for name, rows in batch.items()}
        logits = [context.eval(**start, all_logits=True).logits]
        return np.concatenate(logits + [context.eval([t]).logits for t in batch["tokens"][prompt:]])

    def results(self, model):
        """What was found and what is expected, by name."""
        expected = self.expected
        for image in self.images:
            found = self.features(model, image)[expected[f"{image}.rows"]]
            yield image, found, expected[f"{image}.features"]
        if "logits" in expected:
            logits = self.logits(model)[expected["rows"]]
            is_prompt = expected["rows"] < expected["prompt"]
            yield "prefill", logits[is_prompt], expected["logits"][is_prompt]
            yield "decoding", logits[~is_prompt], expected["logits"][~is_prompt]
        for name in PADDED * ("states" in expected):
            hidden = Context(model, 64).eval(**self.batch(model, f"{name}.")).hidden
            found = np.stack([hidden[state] for state in expected["states"]])
            assert np.isfinite(found).all(), name
            yield name, found[:, expected[f"{name}.mask"].argmax() :], expected[f"{name}.hidden"]

    def measure(self, model):
        return {name: float(worst_row(*pair)) for name, *pair in self.results(model)}

    def check(self, model):
        errors = self.measure(model)
        print(f"{self.name}: {show(errors)}", flush=True)
        assert errors and all(error <= LIMIT for error in errors.values()), self.name


def show(errors):
    return ", ".join(f"{name} {error:.1e}" for name, error in errors.items())


def check_fails(message, call, *arguments, status=Status.INVALID_ARGUMENT, **options):
    try:
        call(*arguments, **options)
    except Error as error:
        assert error.status == status and message in str(error), (message, error.status, error)
    else:
        raise AssertionError(f"no error with '{message}'")
