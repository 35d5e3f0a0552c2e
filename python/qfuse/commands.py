"""Generates text with a checkpoint, chats with it, serves it, or measures its perplexity."""

import argparse
import contextlib
import functools
import json
import re
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from . import ranks
from .arguments import describe_error
from .capi import Model
from .constraints import Constraint, Grammar, Vocabulary, check_schema
from .contexts import Context
from .conversation import Conversation, cut_at
from .defaults import read_defaults
from .drafters import Drafter, DraftModel, NGrams, PredictionHeads
from .errors import Error, Status
from .generation import Generator, Speed, measure_perplexity
from .gguf import count_prediction_heads, holds_encoder
from .history import FIRST_CONTEXT, count_affordable_tokens
from .hub import find_checkpoint, is_gguf, locate
from .images import read_image
from .loading import load
from .planning import plan
from .processor import Processor
from .prompts import Tiles
from .reasoning import find_reasoning
from .sampling import Sampler
from .settings import read_text
from .templates import ChatTemplate, Message
from .text import Control, Tokenizer

_DEFAULT_MAX_TOKENS, _DEFAULT_WINDOW = 1024, 1024
_POLICY = ("budget", "config", "set", "calibrate", "rounding")


@contextlib.contextmanager
def _blame_checkpoint(path: Path, options: argparse.Namespace) -> Iterator[None]:
    """A missing tokenizer or forward pass is often a symptom, and the compiler knows the cause."""
    try:
        yield
    except Error:
        if not path.exists():
            raise
        with warnings.catch_warnings(action="ignore"):
            # A model's config that is named must be of a known architecture.
            home = path if path.is_dir() else None if is_gguf(path) else path.parent
            plan(path, config=options.config, model_config=home)
        raise


def _check_context(model: Model, tokens: int | None) -> None:
    """Most models only get worse past their positions, but one with a table of them fails."""
    if not tokens or tokens <= model.max_positions:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            Context(model, 1).eval([0], positions=[model.max_positions])
    except Error as error:
        if error.status == Status.CONTEXT_FULL:
            raise Error(f"--context is {tokens}, but {error}") from error


def _open_model(path: Path, options: argparse.Namespace, head: int | None = None) -> Model:
    """Or the prediction head of that number. Under mpirun, rank 0 gets the whole, and the others
    their shares."""
    names = ("threads", "device", "target", "tuning", "activations", "cache_type", *_POLICY)
    flags = {name: getattr(options, name) for name in names}
    if head:  # A --set that matches only the model's layers would be an error.
        flags["set"] = None
    flags["lora"] = None if head else options.lora
    flags["mmproj"] = options.mmproj if options.sees and not head else None
    outputs = (
        "logits" + ",image" * bool(options.sees and not head) + ",mtp" * (options.draft == "mtp")
    )
    try:
        # With outputs, a model that has no forward pass fails before its weights are packed.
        with _blame_checkpoint(path, options):
            if world := None if head else options.world:
                model = ranks.load_share(world, path, options.memory, outputs=outputs, **flags)
            else:
                model = load(path, outputs=None if options.is_whole else outputs, mtp=head, **flags)
    except Error as error:
        # The compiler speaks of flags that these commands do not have.
        message = re.sub(r"\nnote: --layers-only.*", "", str(error))
        message = message.replace("--outputs image", "--image")
        raise Error(message.replace("--outputs", options.command), error.status) from error
    _check_context(model, options.context)
    if world:
        return model if world.rank else ranks.SpreadModel(world, model)
    if not model.has_logits and not options.is_whole:
        raise Error(f"{path} is a reranker, and predicts no tokens", Status.NO_FORWARD_PASS)
    return model


def _open_heads(processor: Processor, options: argparse.Namespace) -> list[Model]:
    config = processor.config.get("text_config") or processor.config
    count = config.get("num_nextn_predict_layers") or config.get("mtp_num_hidden_layers")
    if is_gguf(processor.path):
        count = count_prediction_heads(processor.path)
    heads = [_open_model(processor.path, options, 1)]
    for number in range(2, count + 1) if isinstance(count, int) else ():
        try:
            heads.append(_open_model(processor.path, options, number))
        except Error as error:
            # Some conversions keep only the first head.
            if "has no tensors of prediction head" not in str(error):
                raise
            break
    return heads


def _open_draft_models(processor: Processor, options: argparse.Namespace) -> list[Model]:
    if options.draft in (None, "ngram"):
        return []
    if options.draft == "mtp":
        return _open_heads(processor, options)
    # The policy's flags, the adapter and the ranks are for the model alone.
    unset = dict.fromkeys([*_POLICY, "context", "lora", "sees", "is_whole", "world"])
    own = argparse.Namespace(**vars(options) | unset)
    try:
        folder = find_checkpoint(options.draft)
    except Error as error:
        raise Error(f"{error}\nnote: --draft takes ngram, mtp or a model", error.status) from error
    with _blame_checkpoint(folder, own):
        tokenizer = Tokenizer(folder)
    if (token := tokenizer.find_difference(processor.tokenizer)) is not None:
        found, expected = tokenizer.find_text(token), processor.tokenizer.find_text(token)
        raise Error(
            f"the draft model {folder} has another tokenizer than {processor.path}: its token "
            f"{token} is {found!r}, expected {expected!r}\nnote: --draft ngram suits any model"
        )
    return [_open_model(folder, own)]


def _make_drafter(
    kind: str | None, models: list[Model], target: Model, limit: int
) -> Drafter | None:
    if kind == "mtp":
        return PredictionHeads(models, limit)
    if kind == "ngram":
        return NGrams()
    return DraftModel(models[0], target, limit) if models else None


def _open_template(processor: Processor, options: argparse.Namespace) -> ChatTemplate | None:
    source, variables = processor.find_template(), dict(options.template_var)
    if options.raw or not (source or options.system or variables or options.command == "chat"):
        return None
    if not source:
        raise Error(f"{processor.path} has no chat template")
    for name in variables:
        if not re.search(rf"\b{name}\b", source):
            warnings.warn(f"the chat template of {processor.path} has no '{name}'", stacklevel=1)
    return ChatTemplate(processor.tokenizer, source, variables)


def _show(pieces: Iterable[str], generator: Generator) -> None:
    for piece in pieces:
        print(piece, end="", flush=True)
    print(flush=True)
    speeds = f"prompt: {generator.prefill}; generation: {generator.decoding}"
    if generator.speculator:
        speeds += f"; draft: {generator.speculator.acceptance}"
    print(f"[{speeds}; ended by {generator.ended_by}]", file=sys.stderr)


def _chat(conversation: Conversation, images: Sequence[Tiles], max_tokens: int) -> None:
    """A line that is refused ends nothing, but shows in the exit status."""
    status = 0
    while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.buffer.readline()):
        if question := line.decode("utf-8-sig", "surrogateescape").strip():
            forgotten = conversation.forgotten
            try:
                _show(conversation.ask(question, images, max_tokens), conversation.generator)
                images = []
            except Error as error:
                if error.status not in (Status.CONTEXT_FULL, Status.INVALID_ARGUMENT):
                    raise
                print(describe_error(error), file=sys.stderr)
                status = 1
            if conversation.forgotten > forgotten:
                kept = f"the model now sees the turns from number {conversation.forgotten + 1} on"
                print(f"[the context was full, so {kept}]", file=sys.stderr)
    sys.exit(status)


def _find_stops(
    tokenizer: Tokenizer, template: ChatTemplate | None, defaults: dict[str, Any]
) -> tuple[set[int], list[str]]:
    """The tokens and the strings that end an answer, beside the model's own stop tokens."""
    tokens, strings = {tokenizer.end_token}, list(defaults.get("stop_strings", []))
    if isinstance(end := template and template.find_end_of_turn(), Control):
        tokens.add(tokenizer.find_id(end))
    elif end:
        strings.append(end)
    return {token for token in tokens if token is not None}, strings


def _constrain(
    schema: Any, model: Model, tokenizer: Tokenizer, template: ChatTemplate | None, stops: set[int]
) -> Constraint:
    grammar = Grammar(tokenizer)
    answer = grammar.match_json(schema)
    if template:
        reasoning = find_reasoning(template.source)
        answer = reasoning.match_around(grammar, template.render([Message("user", ["?"])]), answer)
    return Vocabulary(tokenizer, model.vocabulary_size, stops).compile(grammar, answer)


def _talk(options: argparse.Namespace, processor: Processor) -> None:
    # Compiling takes a while, so other mistakes come to light first.
    tokenizer, defaults = processor.tokenizer, read_defaults(processor.path)
    pictures = list(map(read_image, options.image))
    system = processor.find_system_prompt() if options.system is None else options.system
    if template := _open_template(processor, options):
        template.choose_typed(["system", "user"] if system else ["user"])
    stop_tokens, stops = _find_stops(tokenizer, template, defaults)
    if options.json_schema is not None:
        check_schema(options.json_schema)

    draft_models = _open_draft_models(processor, options)
    model = _open_model(processor.path, options)
    limit = options.context or min(model.max_positions, defaults.get("max_length", sys.maxsize))
    if isinstance(model, ranks.SpreadModel):
        limit = options.context or min(limit, count_affordable_tokens(model))
        context = model.create_context(limit)
    else:
        context = Context(model, options.context or min(limit, FIRST_CONTEXT))
    stop_tokens.update(model.stop_tokens)
    sampler = Sampler.choose(vars(options), defaults)
    if options.json_schema is not None:
        sampler.constraint = _constrain(
            options.json_schema, model, tokenizer, template, stop_tokens
        )
    generator = Generator(
        context,
        sampler,
        stop_tokens,
        limit=limit,
        min_tokens=0 if sampler.constraint else defaults.get("min_new_tokens", 0),
        suppressed=defaults.get("suppress_tokens", []),
        suppressed_first=defaults.get("begin_suppress_tokens", []),
        drafter=_make_drafter(options.draft, draft_models, model, limit),
    )
    max_tokens = options.max_tokens or defaults.get("max_new_tokens", _DEFAULT_MAX_TOKENS)
    start = time.perf_counter()
    if images := processor.encode_images(model, pictures):
        count = sum(len(tile.embeddings) for image in images for tile in image)
        print(f"[images: {Speed(count, time.perf_counter() - start)}]", file=sys.stderr)

    if not template:
        text = tokenizer.parse(options.prompt) if options.raw else [options.prompt]
        ids = tokenizer.encode_whole(processor.mark_images(text, len(images)))
        tokens = generator.generate(processor.make_prompt(model, ids, images), max_tokens)
        _show(cut_at(tokenizer.decode_stream(tokens, after=ids), stops, generator), generator)
        return
    is_chat = options.command == "chat"
    conversation = Conversation(processor, template, generator, system, stops, is_chat)
    if is_chat:
        _chat(conversation, images, max_tokens)
    else:
        _show(conversation.ask(options.prompt, images, max_tokens), generator)


def _serve(options: argparse.Namespace, processor: Processor) -> None:
    try:
        from .serve import server
        from .serve.service import Talk
    except ModuleNotFoundError as error:
        raise Error(f"serving needs {error.name}\nnote: pip install 'qfuse[serve]'") from error

    # Compiling takes a while, so a port that is taken comes to light first.
    with server.bind(options.host, options.port) as listener:
        defaults, template, stop_tokens, stops = (
            read_defaults(processor.path),
            None,
            set[int](),
            list[str](),
        )
        if not holds_encoder(processor.path):  # Only the object has its tokenizer.
            template = _open_template(processor, options)
            stop_tokens, stops = _find_stops(processor.tokenizer, template, defaults)
        draft_models = _open_draft_models(processor, options)
        model = _open_model(processor.path, options)
        make_drafter = functools.partial(_make_drafter, options.draft, draft_models, model)
        # The flags take the place of the checkpoint's defaults.
        defaults = Sampler.merge(vars(options) | {"max_new_tokens": options.max_tokens}, defaults)
        talk = Talk(template, defaults, {*model.stop_tokens, *stop_tokens}, stops)
        server.run(listener, options, processor, model, talk, make_drafter)


def _score(options: argparse.Namespace, processor: Processor) -> None:
    tokenizer = processor.tokenizer
    tokens = tokenizer.encode([read_text(options.text)])[: options.max_tokens]
    model = _open_model(processor.path, options)
    window = options.context or min(model.max_positions, _DEFAULT_WINDOW)
    start = time.perf_counter()
    perplexity, count = measure_perplexity(model, tokens, window, tokenizer.before)
    if options.json:
        print(json.dumps({"perplexity": perplexity, "tokens": count}))
    else:
        print(f"perplexity {perplexity:.4f}")
    print(f"[{Speed(count, time.perf_counter() - start)}]", file=sys.stderr)


def _holds_tower(processor: Processor, options: argparse.Namespace) -> bool:
    """Many conversions drop the vision tower that their config still describes."""
    if "vision_config" not in processor.config:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            plan(processor.path, config=options.config, outputs="image")
    except Error as error:
        warnings.warn(f"the server takes no images: {error}", stacklevel=1)
        return False
    return True


def _run(options: argparse.Namespace) -> None:
    path, is_server = locate(options.model), options.command == "serve"
    with _blame_checkpoint(path, options):
        tower = locate(options.mmproj) if options.mmproj else None
        processor = Processor(find_checkpoint(path), options.max_pixels, tower)
        if not (is_server and holds_encoder(processor.path)):
            _ = processor.tokenizer
    # A server offers all that the model has, such as images and embeddings.
    has_tower = is_server and (tower or _holds_tower(processor, options))
    options.sees = bool(options.image or has_tower)
    options.is_whole = is_server and options.draft != "mtp"
    if options.world and options.world.rank:
        ranks.follow(options.world, _open_model(processor.path, options))
    else:
        {"perplexity": _score, "serve": _serve}.get(options.command, _talk)(options, processor)


def run(options: argparse.Namespace) -> None:
    is_alone = options.command == "perplexity"
    with (
        contextlib.nullcontext() if is_alone else ranks.join(options.rank_timeout) as options.world
    ):
        _run(options)
