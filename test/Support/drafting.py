"""Generators with drafts, on a clock that counts rows so that every run chooses alike."""

from qfuse import Context
from qfuse.drafters import DraftModel
from qfuse.generation import Generator
from qfuse.sampling import Sampler


class Clock:
    """It sees every pass. One of the `target` takes `cost(rows)`, and one of any other model
    `per_guess`."""

    def __init__(self):
        self.now, self.rows = 0, []
        self.target, self.cost, self.per_guess = None, lambda rows: 1, 0
        evaluate = Context.eval

        def count(context, tokens, **options):
            if context.model is self.target:
                self.now += self.cost(len(tokens))
                self.rows.append(len(tokens))
            else:
                self.now += self.per_guess
            return evaluate(context, tokens, **options)

        Context.eval = count

    def __call__(self):
        return self.now


clock = Clock()


class Oracle(DraftModel):
    """The target as its own draft, but wrong at the places in the text that `errs` picks."""

    def __init__(self, model, errs, limit=250):
        super().__init__(model, model, limit)
        self.errs = errs

    def draft(self, token, count):
        target, clock.target = clock.target, None
        guesses, clock.target = super().draft(token, count), target
        return [(g + self.errs(len(self._tokens) + i)) % 67 for i, g in enumerate(guesses)]


def make_generator(model, drafter=None, sampler=None, stops=(), size=16, limit=250, **options):
    """Its context starts small, and so grows in the middle of drafts."""
    clock.target, clock.rows, options["clock"] = model, [], clock
    context, sampler = Context(model, size), sampler or Sampler()
    return Generator(context, sampler, stops, limit=limit, drafter=drafter, **options)


def talk(generator, prompt):
    """A chat of three turns. It cuts the first answer short, and rewrites the second."""
    answer = generator.generate(prompt, 60, unshared=2)
    first = [next(answer) for _ in range(41)]
    prompt = [*prompt, *first, 7, 8, 9]
    second = list(generator.generate(prompt, 30, unshared=2))
    reads = [generator.prefill.tokens]
    third = list(generator.generate([*prompt[:-1], *second[5:], 11], 999))
    return first, second, third, generator.ended_by, [*reads, generator.prefill.tokens]
