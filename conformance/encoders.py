"""Has transformers and sentence-transformers save tiny encoders, and run them.

usage: encoders.py OUT_DIR

QFUSE_LLAMA_CPP names llama.cpp's source. OUT_DIR/encoders is replaced; test/Models/encoders.py
reads it. Each case's results.npz has the `texts`, their `tokens` and `types` with -1 as padding,
and the `results`. A reranker's has a `query`, and an embedder's the first text's `hidden` states.
"""

import os
import shutil
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from families.running import build
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SHAPES = {
    "vocab_size": 67,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 100,
}
BERT = SHAPES | {"model_type": "bert", "layer_norm_eps": 0.02}
XLMR = SHAPES | {"model_type": "xlm-roberta", "layer_norm_eps": 0.03, "type_vocab_size": 1}
QWEN = SHAPES | {"model_type": "qwen3", "num_key_value_heads": 1, "head_dim": 16}
MAX_TOKENS = 80
# The longest is cut, and together they take more than one pass.
TEXTS = ["A river", "", "the owl sleeps by day", "x" * 62, "an owl and " * 20, "Zebra?"]
TEXTS += [f"{word} " * 12 for word in ("fjord", "quick", "glyph", "waltz", "nymph", "vixen")]
QUERIES = {"bert-reranker": "who sleeps", "xlm-r-reranker": "which of these birds " * 3}


def make_tokenizer(kind: str) -> Any:
    letters = list(string.ascii_lowercase)
    if kind == "bert":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{own}" for own in letters)]
        return transformers.BertTokenizer({word: index for index, word in enumerate(words)})
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    scores = [(word, -1.0) for word in [*special, "\u2581", *letters, "\u2581owl"]]
    if kind == "xlm-roberta":
        return transformers.XLMRobertaTokenizer(scores)
    own = Tokenizer(models.Unigram(scores, 3, False))
    own.normalizer, own.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Metaspace()
    own.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=own, pad_token="<pad>")


def shake(model: Any, pattern: str = "") -> Any:
    """Norms and biases too. The values fit bf16, so a GGUF file holds the same."""
    for name, parameter in model.named_parameters():
        if pattern not in name:
            continue
        if parameter.ndim == 2:
            parameter.normal_(0, 1 if "embed" in name else 1.3 / parameter.shape[1] ** 0.5)
        else:
            parameter.normal_(0, 0.3) if "bias" in name else parameter.uniform_(0.5, 1.7)
        parameter.copy_(parameter.bfloat16())
    return model


def save_model(folder: Path, kind: str, config: dict[str, Any]) -> tuple[Any, Any]:
    model, tokenizer = (
        shake(build(getattr(transformers, kind), config)),
        make_tokenizer(config["model_type"]),
    )
    tokenizer.model_max_length = MAX_TOKENS
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def keep(folder: Path, inputs: Any, **results: Any) -> None:
    def unpad(name: str) -> Any:
        given = inputs.get(name, 0 * inputs["input_ids"])
        return given.masked_fill(inputs["attention_mask"] == 0, -1).numpy().astype(np.int8)

    ids = {"tokens": unpad("input_ids"), "types": unpad("token_type_ids")}
    np.savez_compressed(folder / "results.npz", texts=TEXTS, **ids, **results)


def write_embedder(
    folder: Path,
    kind: str,
    config: dict[str, Any],
    *later: Any,
    prompt: str = "",
    lora: bool = False,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model, tokenizer = save_model(Path(scratch), kind, config)
        prompts: dict[str, Any] = {"prompts": {"own": prompt}, "default_prompt_name": "own"}
        whole = SentenceTransformer(
            modules=[Transformer(scratch), *later], **prompts if prompt else {}
        )
        whole.save(str(folder), create_model_card=False)
    whole, texts = SentenceTransformer(str(folder)), [prompt + text for text in TEXTS]
    inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    states = model(**inputs, output_hidden_states=True).hidden_states
    hidden = torch.stack(states)[:, 0, inputs["attention_mask"][0] == 1].numpy()
    results = {"results": whole.encode(TEXTS), "hidden": hidden}
    if lora:
        settings = LoraConfig(r=2, lora_alpha=1, target_modules=["query", "value", "dense"])
        shake(get_peft_model(whole[0].auto_model, settings), "lora_").save_pretrained(
            folder / "lora"
        )
        (folder / "lora" / "README.md").unlink()
        results["adapted"] = whole.encode(TEXTS)
    keep(folder, inputs, **results)


def write_reranker(folder: Path, kind: str, config: dict[str, Any]) -> None:
    model, tokenizer = save_model(folder, kind, config)
    queries = [QUERIES[folder.name]] * len(TEXTS)
    inputs = tokenizer(queries, TEXTS, padding=True, truncation=True, return_tensors="pt")
    keep(folder, inputs, query=queries[0], results=model(**inputs).logits.numpy())


def convert(folder: Path) -> None:
    script = Path(__file__).with_name("convert_to_gguf.py")
    command: list[Any] = [
        sys.executable,
        script,
        os.environ["QFUSE_LLAMA_CPP"],
        folder,
        "--outtype=bf16",
    ]
    subprocess.run([*command, "--outfile", folder.with_suffix(".gguf")], check=True)


def main() -> None:
    out = Path(sys.argv[1]).resolve() / "encoders"
    shutil.rmtree(out, ignore_errors=True)
    sys.modules["gptqmodel"] = None  # type: ignore[assignment]  # With it, PEFT wants optimum too.
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    write_embedder(out / "bert", "BertModel", BERT, Pooling(32, "mean"), Normalize(), lora=True)
    write_embedder(out / "xlm-r", "XLMRobertaModel", XLMR, Pooling(32, Pooling.POOLING_MODES[::-1]))
    last = Pooling(32, "lasttoken"), Normalize()
    write_embedder(out / "qwen3", "Qwen3Model", QWEN, *last, prompt="find ")
    write_reranker(out / "bert-reranker", "BertForSequenceClassification", BERT | {"num_labels": 1})
    write_reranker(
        out / "xlm-r-reranker", "XLMRobertaForSequenceClassification", XLMR | {"num_labels": 3}
    )
    for name in ("bert", "xlm-r-reranker"):
        convert(out / name)


if __name__ == "__main__":
    main()
