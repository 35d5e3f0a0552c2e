"""How each family sets its thought apart from its answer."""

from dataclasses import dataclass

from .constraints import Grammar
from .text import Text


@dataclass(frozen=True)
class Reasoning:
    """After the thought comes `resume`, and then `answer` unless a tool is called. Neither is
    shown, nor are the `hidden` tags. The template has no thought unless it `is_known`."""

    start: str
    end: str
    resume: str = ""
    answer: str = ""
    hidden: tuple[str, ...] = ()
    is_known: bool = True

    def is_open(self, prompt: Text) -> bool:
        return "".join(prompt[-4:]).rstrip().endswith(self.start)

    def match_around(self, grammar: Grammar, prompt: Text, text: str, calls: str = "") -> str:
        """What may follow the prompt: any thought, and then either of the two expressions."""
        ways = [text and f"{grammar.match_spelled(self.answer)} {text}", calls]
        body = f"{grammar.BLANK} ({' | '.join(filter(None, ways))})"
        is_closed = "".join(prompt[-4:]).rstrip().endswith(self.end)
        if is_closed or not (self.is_known or self.is_open(prompt)):
            return body
        thought = f"{grammar.match_until(self.end)} {grammar.match_spelled(self.resume)}"
        if self.is_open(prompt):
            return f"{thought} {body}"
        return f"({grammar.match_spelled(self.start)} {thought})? {body}"


_FORMS = (
    Reasoning(
        "<|channel|>analysis<|message|>",
        "<|end|>",
        resume="<|start|>assistant",
        answer="<|channel|>final<|message|>",
        hidden=(
            "<|end|>",
            "<|channel|>commentary<|message|>",
            "<|channel|>final <|constrain|>json<|message|>",
        ),
    ),
    Reasoning("<|channel>thought", "<channel|>"),
    Reasoning("[THINK]", "[/THINK]"),
    Reasoning("<seed:think>", "</seed:think>"),
    Reasoning("<|START_THINKING|>", "<|END_THINKING|>"),
    Reasoning("<think>", "</think>"),
)


def find_reasoning(template: str) -> Reasoning:
    """Fine-tunes write <think> whether or not their templates know of it."""
    known = (form for form in _FORMS if form.start in template)
    return next(known, Reasoning("<think>", "</think>", is_known=False))
