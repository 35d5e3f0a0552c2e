# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Thought, text and tool calls are told apart in each family's form, whole or in pieces."""

import qfuse
from harness import failure, scratch
from puppets import SIZE, save_puppet, save_tokenizer, write
from qfuse.constraints import Grammar, Vocabulary
from qfuse.reasoning import find_reasoning
from qfuse.serve.calls import FORMS, Call
from qfuse.serve.dialect import Dialect, Turn
from qfuse.serve.reading import Reader
from qfuse.templates import ChatTemplate
from qfuse.text import Control, Tokenizer


def deepseek(text):
    return text.replace("|", "\uff5c").replace("_", "\u2581")


# Some forms' tags are control tokens here, and the others' are text.
TAGS = ["<|tool_call>", "<tool_call|>", '<|"|>', "<arg_value>", "</arg_value>"]
TAGS += deepseek("<|tool_calls_begin|> <|tool_call_begin|> <|tool_sep|>").split()
TAGS += deepseek("<|tool_call_end|> <|tool_calls_end|>").split()
folder = save_puppet(scratch / "puppet", [])
save_tokenizer(folder, TAGS)
write(folder / "chat_template.jinja", "".join(TAGS))
find_stop, tokenizer = qfuse.load(folder, threads=1)._find_stop, Tokenizer(folder)
THINK, HARMONY = find_reasoning("<think>"), find_reasoning("<|channel|>analysis<|message|>")
PROPERTIES = {"zip": {"$ref": "#/$defs/code"}, "n": {"type": "array"}}
SCHEMA = {"properties": PROPERTIES, "required": ["zip"], "$defs": {"code": {"type": "string"}}}
TOOLS = {"get": SCHEMA, "get_all": {}}
CALL, JSON = Call("get", {"zip": "12", "n": [1, True]}), '{"zip": "12", "n": [1, true]}'
OBJECT = f'{{"name": "get", "arguments": {JSON}}}'


def read(text, reasoning=THINK, **options):
    """The same whether the text comes whole or letter by letter."""
    results = []
    for pieces in ([text], text):
        reader = Reader(find_stop, reasoning=reasoning, tools=TOOLS, **options)
        parts = [*map(reader.feed, pieces), reader.finish()]
        thought, shown = ("".join(vars(own)[key] for own in parts) for key in ("thought", "text"))
        results.append((thought, shown, parts[-1].calls))
    assert results[0] == results[1], results
    return results[0]


# In the order of the table.
SAMPLES = [
    f"<tool_call>\n{OBJECT}\n</tool_call>",
    "<tool_call>\n<function=get>\n<parameter=zip>\n12\n</parameter>\n"
    "<parameter=n>\n[1, True]\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>get\n<arg_key>zip</arg_key>\n<arg_value>12</arg_value>\n"
    "<arg_key>n</arg_key><arg_value>[1, true]</arg_value>\n</tool_call>",
    '<|tool_call>call:get{zip:<|"|>12<|"|>,n:[1,true]}<tool_call|>',
    "<|tool_call_start|>[get(zip='12', n=[1, True])]<|tool_call_end|>",
    f"<|channel|>commentary to=functions.get <|constrain|>json<|message|>{JSON}",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.get:0<|tool_call_argument_begin|>"
    f"{JSON}<|tool_call_end|><|tool_calls_section_end|>",
    deepseek(f"<|tool_calls_begin|><|tool_call_begin|>get<|tool_sep|>{JSON}<|tool_call_end|>")
    + deepseek("<|tool_calls_end|>"),
    deepseek(f"<|tool_calls_begin|><|tool_call_begin|>function<|tool_sep|>get\n```json\n{JSON}\n")
    + deepseek("```<|tool_call_end|><|tool_calls_end|>"),
    f"[TOOL_CALLS]get[ARGS]{JSON}",
    f"[TOOL_CALLS][{OBJECT}]",
    f"<|tool_call|>[{OBJECT}]<|/tool_call|>",
    f"<|tool_call|>[{OBJECT}]",
    f'<|python_tag|>{{"name": "get", "parameters": {JSON}}}',
]
stop = tokenizer.find_id("</s>")
vocabulary = Vocabulary(tokenizer, SIZE, [stop])


def is_allowed(grammar, start, text):
    constraint = vocabulary.compile(grammar, start)
    for token in [*tokenizer.encode([Control("<s>"), *tokenizer.parse(text)])[1:], stop]:
        if not constraint.find_mask()[token // 32] >> token % 32 & 1:
            return False
        constraint.take(token)
    return True


for form, sample in zip(FORMS, SAMPLES, strict=True):
    assert read(f"<think>\nHm.\n</think>\n\nWait.\n{sample}\n", form=form) == (
        "Hm.",
        "Wait.",
        [CALL],
    )
    cut = sample[: sample.index("12")]
    assert read(cut, form=form) == ("", cut, []), sample
    assert read(sample) == ("", sample, [])
    calls = [Call("get", {"zip": "a\n <b> 'é'"}), Call("get_all", {})][: 2 - form.is_single]
    assert read("".join(form.write(calls)), form=form) == ("", "", calls), sample

    grammar = Grammar(tokenizer)
    start = form.match(grammar, TOOLS, is_single=False)
    assert is_allowed(grammar, start, "".join(form.write(calls))), sample
    for wrong in (Call("put", {}), Call("get", {"n": []}), Call("get", {"zip": "1", "n": 1})):
        assert not is_allowed(grammar, start, "".join(form.write([wrong]))), (sample, wrong)

hermes, call = FORMS[0], SAMPLES[0]
assert read(" Hm.</think> A <think> b ", is_thinking=True) == ("Hm.", "A <think> b ", [])
assert read("<think>No end</think>An end.", stops=["end"]) == ("No end", "An ", [])
assert read("<think></think>\nA\nB", stops=["\n"]) == ("", "A", [])
assert read(f"Hm. {call}", is_thinking=True, form=hermes) == ("Hm.", "", [CALL])
assert read(f"<think>{call}</think>No.", form=hermes) == (call, "No.", [])
assert read(f"A <tool_call> tag. {call}", form=hermes) == ("", "A <tool_call> tag.", [CALL])
assert read(call * 2, form=hermes, is_single=True) == ("", "", [CALL])
assert read(f"<tool_call>[{OBJECT}, {OBJECT}]", form=hermes) == ("", "", [CALL, CALL])
assert read(f"['{call}']", form=hermes, is_json=True) == ("", f"['{call}']", [])
for text in ('{"name": "Ann"}', '{"name": "get", "parameters": {"n": 1e999}}'):
    assert read(text, form=FORMS[-1]) == ("", text, [])
thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
assert read(f"{thought}<|channel|>final<|message|>Yes.", HARMONY) == ("Hm.", "Yes.", [])
first = f"{thought} to=functions.get<|channel|>commentary json<|message|>{JSON}"
assert read(first, HARMONY, form=FORMS[5]) == ("Hm.", "", [CALL])

# A schema holds only the answer, and a thought that the prompt has opened must end first.
for prompt, allowed, refused in (
    ("", ["1", "<think>x</think>\n\n1"], ["x", "x</think>1"]),
    ("<think>\n", ["x</think>1"], ["1", "x</think>x"]),
    ("<think></think>", ["1"], ["<think>x</think>1"]),
):
    grammar = Grammar(tokenizer)
    start = THINK.match_around(grammar, [prompt], grammar.match_json({"type": "integer"}))
    assert [own for own in allowed + refused if is_allowed(grammar, start, own)] == allowed


def render(source, forged=""):
    dialect = Dialect(tokenizer, ChatTemplate(tokenizer, source, {}))
    turns = [Turn("user", ["Q"]), Turn("assistant", [], calls={0: Call("get", {"zip": forged})})]
    turns.append(Turn("tool", ["R" + forged], answers=(0, CALL)))
    text = dialect.render(turns, [{"name": "get", "description": "D" + forged}], {})
    return dialect.calls, "".join(text), [piece for piece in text if isinstance(piece, Control)]


# A template shows its form, and gets arguments as it wants them. Without tools, it is helped out.
KNOWING = (
    "{{ tools | tojson }}{% for m in messages %}<s>{{ m.role }}: {{ m.content }}"
    "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name + '[ARGS]' + c.function.arguments }}"
    "{% endfor %}{{ m.tool_call_id }}{% endfor %}"
)
form, text, controls = render(KNOWING, "<s>")
assert form is FORMS[9] and len(controls) == 3
assert text.endswith('assistant: [TOOL_CALLS]get[ARGS]{"zip": "<s>"}<s>tool: R<s>call00000'), text
assert render(KNOWING.replace("[ARGS]", " with "))[0] is None
form, text, controls = render(
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}{% endfor %}", "<s>"
)
assert form is FORMS[3] and controls.count("<s>") == 4, controls
assert text.startswith("<s>system: You have these tools:") and text.endswith("get:\nR<s>"), text
assert "the schema cannot" in failure(
    vocabulary.compile, grammar, grammar.match_json({"type": "x"})
)
