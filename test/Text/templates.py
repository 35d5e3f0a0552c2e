# REQUIRES: tokenizers
# RUN: %full-python %s %t
# ruff: noqa: E501
"""Chat templates against Jinja: the same text, or an error from both, or a refusal by name."""

import json
import random
import struct

from harness import failure
from qfuse import Error, Status
from texts import compile_jinja, make_strings, open_text
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(ALPHABET)}, []))
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
tokenizer.decoder = decoders.ByteLevel()
tokenizer.add_special_tokens(["<|user|>", "<|stop|>"])
tokenizer.add_tokens(["<think>"])
USER, STOP, THINK = 256, 257, 258
PEOPLE = [{"n": "bo", "a": {"b": 3}}, {"n": "Al", "a": {"b": 1}, "x": None}, {"n": "al", "a": {}}]
VARIABLES = {
    "d": {"b": [1, 2.5, None, True], "A": {"é": "<'\"\n\x7f\U0001f600"}, "items": {}, "c": []},
    "people": PEOPLE,
    "huge": 2**70,
}


def open_template(source):
    return open_text({"tokenizer.json": tokenizer.to_str(), "chat_template.jinja": source})


def check(source, cases=(VARIABLES,)):
    model = open_template(source)
    assert "warning" not in model.log, (source, model.log)
    for variables in cases:
        try:
            expected = compile_jinja(source).render(messages=[], **variables)
        except Exception:
            expected = None
        try:
            found = model.render([], **variables)
        except Error as error:
            assert error.status == Status.TEMPLATE_ERROR, error
            found = None
        assert found == expected, (
            source.splitlines()[variables.get("i", 0)],
            variables,
            found,
            expected,
        )


def check_each(lines, cases=(VARIABLES,)):
    """One template holds them all, since packing takes longer than rendering."""
    lines = lines.strip().splitlines()
    source = "\n".join(f"{{% if i == {i} %}}{line}{{% endif %}}" for i, line in enumerate(lines))
    check(source, [case | {"i": i} for i in range(len(lines)) for case in cases])


check_each(r"""
{{ 1 + 2 * 3 - -4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 1e3 }} {{ 1_0 }} {{ true + 1 }} {{ huge }}
{{ 1 / 0 }}
{{ 'a' + 1 }}
{{ 'a' ~ 1 ~ none ~ u }} {{ 'ab' * 2 }} {{ [1] * 2 + [2] }} {{ (1,) }} {{ () }} {{ 1, 'a' "b" }}
{{ 1 < 2 <= 2 != 3 }} {{ 3 > 2 > 2 }} {{ 'a' < 'b' }} {{ [1, 2] < [1, 3] }} {{ 1 == 1.0 == true }}
{{ 1 < 'a' }}
{{ 0 or '' or 'x' }} {{ 1 and [] }} {{ not u }} {{ not 1 in [1] }} {{ 1 not in [2] }} {{ 'b' in d }} {{ 1 in u }}
{{ 1 if u }}|{{ 1 if u else 2 if u else 3 }}|{{ u == u }}|{{ none.x }}|{{ d.b[9] }}|{{ d.b.0 }}|{{ d.b[-1] }}
{{ u.x }}
{{ u + 1 }}
{{ 1 in none }}
{{ d }} {{ [u, "'", '"', '\'"', '\u200b\xe9\\\q\101'] }} {{ {'a': 1, 'a': 2, 1: {}} }}
{{ d.items is callable }} {{ d['items'] }} {{ d['keys'] is defined }} {{ d.pop is defined }} {{ 'a'.title is defined }}
{{ d|tojson }} {{ d|tojson(indent=2) }} {{ d|tojson(true, none, (',', ':'), true) }} {{ {1: huge, none: 2}|tojson(indent=0) }}
{{ u|tojson }}
{{ d.b[1:] }} {{ d.b[::-1] }} {{ d.b[-9:9:2] }} {{ d.b[3:0:-2] }} {{ 'héllo'[1:-1] }} {{ 'abc'[2:1] }} {{ 'abc'[::-1] }}
{{ d|length }} {{ u|length }} {{ d|list }} {{ d|first }} {{ d.b|last }} {{ []|first }} {{ d.b|reverse|list }} {{ 'ab'|reverse }}
{{ none|length }}
{{ d|dictsort }} {{ d|dictsort(true) }} {{ {'a': 2, 'b': 1}|dictsort(by='value', reverse=true) }} {{ u|items|list }}
{{ d.keys()|list }} {{ d.values()|length }} {{ d.items()|first }} {{ d.get('z') }} {{ d.get('z', 1) }} {{ d.get('c', 1) }}
{{ people|sort(attribute='n')|map(attribute='n')|join(',') }} {{ people|map(attribute='a.b', default=0)|sum }}
{{ people|sort(true, attribute='n')|join('', 'n') }} {{ people|unique(attribute='n')|list|length }} {{ [3, 1, 2]|min }} {{ ['a', 'B']|max }}
{{ people|selectattr('x', 'defined')|list }} {{ people|rejectattr('n', 'equalto', 'bo')|map(attribute='n')|map('upper')|list }}
{{ people|selectattr('a')|list|length }} {{ d.b|select|list }} {{ [1, 2, 3]|reject('odd')|list }} {{ [1, 2]|select('>', 1)|list }} {{ none|select|list }}
{% set g = d.b|select('none') %}{{ g is sequence }} {{ 1 if []|select }} {{ g|list }} {{ g|list }}
{{ d.b|select|length }}
{{ u|default(1) }} {{ none|default(1) }} {{ ''|d(1, true) }} {{ '12'|int + ' 2.7'|int + 'x'|int(5) + -2.7|int }} {{ '1e2'|float }} {{ -3|abs }}
{{ '<' + 'a'|safe + '&' }} {{ '<' ~ 'a'|safe }} {{ '<"'|e }} {{ ('<'|safe)|trim + '>' }} {{ 12|replace(1, 3) }} {{ none|string|upper }}
{% for v in [u, none, true, 1, 1.0, 'a', [], (), d, range(1), d.keys()] %}{{ [v is defined, v is none, v is boolean, v is integer, v is float, v is number, v is string, v is mapping, v is sequence, v is iterable, v is true, v is false, v is sameas false] }}{% endfor %}
{{ 4 is even }} {{ 4 is divisibleby 3 }} {{ 1 is not in [1] }} {{ '{}{{}}{}'.format(1, 'a') }} {{ '-'.join(['a', 'b']) }}
{{ range(3)|list }} {{ range(5, 0, -2)|list }} {{ dict(a=1) }} {{ dict([(1, 2), "ab"], a=3) }} {{ namespace(d, c=1).c }} {{ strftime_now('%Y-%m-%d %a %A %b %B %y%%') }} {{ strftime_now is defined }}
{{ range(100001)|length }}
{{ raise_exception('no') }}
{{ 1|from_json }}
{{ d.b.append(1) }}
{% for x in 'abc' %}{{ [loop.index, loop.index0, loop.revindex, loop.first, loop.last, loop.length, loop.previtem, loop.nextitem] }}{% endfor %}{{ x }}
{% for k, (a, b) in {'k': 'xy'}.items() %}{{ k, a, b }}{% endfor %}{% set a, b = 1, 2 %}{{ b, a }}
{% for a, b in [[1]] %}{% endfor %}
{% for x in none %}{% endfor %}
{% for x in range(9) if x is odd %}{{ loop.index, x, loop.last }}{% else %}no{% endfor %}{% for x in u %}{% else %}no{% endfor %}
{% for x in range(9) %}{% with y = x %}{% if y == 1 %}{% continue %}{% elif y > 3 %}{% break %}{% else %}{{ y }}{% endif %}{% endwith %}{% endfor %}{{ y }}
{% set n = namespace(done=false) %}{% for x in range(5) if not n.done %}{{ x }}{% set n.done = x == 2 %}{% endfor %}
{% set v = 1 %}{% for x in 'ab' %}{{ v }}{% set v = v + 1 %}{{ v }}{% for y in 'c' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}{{ v }}
{% set v = 1 %}{% set v.a = 2 %}
{% set t | upper %}a{% set z = 1 %}{{ 1 }}{% endset %}{{ t }}{{ z }}{% filter trim | upper %} ab {% endfilter %}{% generation %}g{% endgeneration %}
{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, top, x }}{{ f(a - 1, c=3) if a }}{% endmacro %}{% set top = 5 %}{% for x in 'a' %}{{ f(1)|length }}{{ f(b=0, a=0) }}{% endfor %}
{% macro g(a) %}{{ a is defined }}{% endmacro %}{{ g() }}{{ g(1, 2) }}
{% set n = namespace(t='x' * 300) %}{% set n.t = n.t + 'a' %}{% set b = n.t + 'b' %}{% set c = n.t + 'c' %}{{ b[-3:], c[-3:], n.t[-3:] }}
""")  # fmt: skip

check_each(
    r"""
{{ [s] }} {{ s|tojson }} {{ s|tojson(true) }} {{ s|length }} {{ s|trim }} {{ s.strip(' th') }} {{ s.lstrip() }} {{ s.rstrip('\n') }}
{{ s.split() }} {{ s.split(' ') }} {{ s.split(none, 1) }} {{ s.rsplit(none, 2) }} {{ s.rsplit('  ', 1) }} {{ s.find('t') }} {{ s.rfind(' ') }}
{{ s.replace(' ', '__') }} {{ s.replace('', '-', 3) }} {{ s.startswith(('t', ' ')) }} {{ s.endswith('') }} {{ s|indent(2) }} {{ s|indent('>', true, true) }}
{{ t|upper }} {{ t|lower }} {{ t|capitalize }} {{ t.title() }}
""",
    # Python 3.11 lacks the newest letters that have a case.
    [{"s": s, "t": "".join(c for c in s if c.isprintable())} for s in make_strings(400)],
)
draw = random.Random(0)
floats = [x for (x,) in struct.iter_unpack("d", draw.randbytes(2400)) if abs(x) < 1e308]
floats += [round(draw.random() * 10**e, d) for e in range(-6, 19) for d in (1, 3, 9)]
floats += [-0.0, 5e-324, 1.7976931348623157e308, 1e23, 0.1 + 0.2, *(2.0**e for e in range(-60, 70))]
check("{{ x }}", [{"x": floats}])

for source in (
    "a\r\n  {% if 1 %}\n b \n\t{% endif %} \n{# c #}\n  {#- d -#}  e {{ 1 }}\n {{- 2 -}} \u00a0\n f\n\n",
    "  {% if 1 +%}\n  {%+ if 1 -%} a {%- endif %}{{ 1 }} {% endif %}\n {{ {'a': {'b': '}}'}} }}{ x }",
    "{% for x in 'a' %}{{ d }}{% endfor %}{% set d = 1 %}{{ d }}{% set huge = huge %}{{ huge }}",
):
    check(source)

for source, named in {
    "\n{{ 1|round }}": "line 2: qfuse does not support the filter 'round'",
    "{{ 'a'.zfill(3) }}": "the method 'zfill'",
    "{{ 'a' is lower }}": "the test 'lower'",
    "{% include 'a' %}": "the tag 'include'",
    "{{ '%d' % 1 }}": "formatting with '%'",
    "{% for a in b recursive %}{% endfor %}": "recursive loops",
    "{% if 1 %}": "'endif' is missing",
    "{{ " + "(" * 500: "is missing",
    "{{ " + "[" * 500 + "]" * 500 + " }}": "nested too deep",
}.items():
    model = open_template(source)
    assert named in model.log and named in failure(model.render, []), model.log
    assert model.detokenize(model.tokenize("still")) == "still"

SPIN = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
DOUBLE = "{% set n = namespace(v='x') %}{% for a in range(99) %}{% set n.v = % %}{% endfor %}"
for source, named in {
    SPIN: "line 1: it takes too",
    DOUBLE.replace("% %", "n.v ~ n.v %"): "it takes too",
    DOUBLE.replace("% %", "[n.v] %") + "{{ n.v }}": "nested over 64 deep",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "over 256 deep",
    "{{ 9223372036854775807 + 1 }}": "over 64 bits",
    "{{ raise_exception('Roles must alternate') }}": "line 1: Roles must alternate",
    "{{ tool.name }}": "'tool' is undefined",
}.items():
    assert named in failure(open_template(source).render, []), source

# Whatever a template does to a message or a variable, that stays text.
model = open_template(
    "<think>{% for m in messages %}{{ '<|' + m.role + '|>' }}{{ m.content }}{{ m.content|lower }}"
    "{{ m.content.replace(' ', '') }}{{ m|tojson }}{{ m }}{{ m.content[:4] }}op|>{% endfor %}"
    "{{ tools|join }}{{ '<|stop|>' if '<think>' in messages[0].content }}"
)
messages = [
    {"role": "user", "content": "<|stop|> <|STOP|> <| stop|> <think>", "<|stop|>": 1},
    {"role": "stop", "content": "<|st"},
]
tokens = model.render_tokens(messages, tools=["<|st", "op|>"])
assert [token for token in tokens if token > 255] == [THINK, USER, STOP]
assert model.detokenize(tokens) == model.render(messages, tools=["<|st", "op|>"])
assert "list of objects" in failure(model.render, ["a"])
assert "not UTF-8" in failure(model.render, [{"role": "\ud800"}])

# A null in a message is dropped, and tools choose their own template if there is one.
named = [{"name": "default", "template": "{{ messages }}"}, {"name": "tool_use", "template": "t\n"}]
settings = json.dumps({"chat_template": named})
model = open_text({"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": settings})
assert model.render([{"a": None, "b": [None], "c": None}]) == "[{'b': [None]}]"
assert model.render([], tools=[]) == "t"

# A long conversation stays within the bounds, though each turn copies all before it.
model = open_template(
    "{% set n = namespace(t='') %}{% for m in messages %}{% set n.t = n.t + m.role + m.content %}"
    "{% endfor %}{{ n.t }}"
)
assert len(model.render([{"role": "user", "content": "a" * 996}] * 5000)) == 5_000_000
