"""Conversations and small templates on which our Jinja is compared with transformers'."""


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def call(name, arguments):
    return {"id": "call00001", "type": "function", "function": {"name": name, "arguments": arguments}}


SYSTEM = {"role": "system", "content": " Answer like a ferryman.\n"}
RESULT = {"role": "tool", "tool_call_id": "call00001", "name": "tides", "content": '{"high": "06:40"}'}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tides",
            "description": 'Tides <of> a "harbour" & 港',
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "Its name", "enum": ["Ærø", "釜山"]},
                    "days": {"type": "array", "description": "From today", "items": {"type": "integer"}},
                    "depth": {"type": "number", "description": "Metres", "default": 1.0},
                },
                "required": ["port"],
            },
        },
    }
]
ARGUMENTS = {"port": "釜山\n'quay'", "days": [1, 2], "depth": 1e-07, "exact": True, "more": {"z": None, "a": 2.0}}

CHATS = [
    {"messages": [user("When is high tide?")], "add_generation_prompt": True},
    {"messages": [SYSTEM, user("\u3000潮は? Когда? متى؟ 🌊 "), assistant("\nठीक छह बजे।\n")]},
    {
        "messages": [
            user("Halve 18."),
            assistant("9.", reasoning_content="18 / 2"),
            user("Triple it."),
            assistant("<think>\n9 * 3\n</think>\n\n27."),
        ]
    },
    {
        "messages": [
            SYSTEM,
            user("Tides?"),
            assistant("", tool_calls=[call("tides", ARGUMENTS)]),
            RESULT,
            assistant("At 06:40."),
        ],
        "tools": TOOLS,
    },
    {
        "messages": [
            user("Both?"),
            assistant("Looking.", tool_calls=[call("tides", {"port": "Ærø"}), call("tides", {})]),
            RESULT,
            RESULT,
        ],
        "add_generation_prompt": True,
    },
    {"messages": [user("Tides?"), assistant(None, tool_calls=[call("tides", '{"port": "Ærø"}')]), RESULT]},
    {"messages": [user([{"type": "text", "text": "In "}, {"type": "text", "text": "parts"}]), assistant("Yes.")]},
    {"messages": [user("Hi."), assistant("Hello."), SYSTEM, user("Again.")], "add_generation_prompt": True},
]

VARIABLES = {
    "s": " Héllo, wörld\u3000",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [1.5, None, True], "items": "it's", "q": "a\"b'c\n\x00é\u200b😀"},
    "people": [{"name": "b", "age": 2}, {"name": "A", "age": 1, "pet": {"kind": "cat"}}, {"name": "c", "age": 2}],
}

# One expression per line; each is printed.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 1 / 4, 4 / 2, 1.5 + 1, true + 1, -n[0], - -1
1e3, 1e16, 0.0001, 0.00001, 1.0, 123456789.125, -0.0
'a' ~ 1 ~ none ~ nothing ~ [1], 'a' 'b', 'ab' * 2, 2 * 'c', [1] + [2], (1,), ()
'\u00e9\x41\101\t\\\q\'', "\""
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], [1] == (1,), d == d, none == nothing, nothing == absent
'll' in s, 2 in n, 'b' in d, 'x' not in d, 1 in nothing, not 1 in n, none in [none]
0 or 'x', 1 and [], none or nothing, not d, 1 if n else 2, (1 if false) is defined, 1 if 0 else 2 if 0 else 3
d
d.b, d['A'][0], d.A.0, d.z is defined, d['items'], d.items is string, d.pop is defined, none.x is defined
n[-1], n[5] is defined, n[1:], n[:-1], n[::-1], n[5:], n[-9:2], n[2:0:-1], n[::2], s[2], s[-1], s[1:4], s[::-1]
s.strip(), s.lstrip(' H'), s.rstrip(), s.split(), s.split('l')
s.split('l', 1), ' a  b c '.split(none, 1), ''.split(',')
s.startswith(' H'), s.endswith(('x', '\u3000')), s.replace('l', 'L', 2), s.find('w'), s.find('z'), '-'.join(['a', 'b'])
s.upper(), s.lower(), 'éCOLE x'.capitalize(), "it's a-b".title(), s.title is defined, s.content is defined
d.get('b'), d.get('z'), d.get('z', 4), d.keys() | list, d.values() | first, d.items() | list | last, d.items() | length
d | tojson
d | tojson(indent=2), [] | tojson(indent=2), d | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))
s | length, d | count, nothing | length, s | trim, none | trim, 5 | string, s | list | first, n | last, [] | first
nothing | default('x'), '' | default('x'), '' | d('x', true), none | default(1), s | replace('l', 1) | upper
'12' | int, ' 2.9 ' | int, 'x' | int(7), none | int, 2.9 | int, '1.5' | float, 3 | float
n | sort, n | sort(reverse=true), people | sort(attribute='name') | join(',', 'name'), n | min, n | max, n | join
people | sort(attribute='age', reverse=true) | map(attribute='name') | list, d | dictsort | map('first') | list
people | selectattr('age', 'equalto', 2) | map(attribute='name') | list, people | rejectattr('pet') | list | length
people | map(attribute='pet.kind', default='-') | list, n | select('odd') | list, n | reject('in', [1]) | list
['a', 'A', 'b'] | unique | list, n | reverse | list, 'abc' | reverse, d | items | list | first, not ([] | select)
('<' + ('>' | safe) + '&"') ~ ('<' | safe) ~ '>'
'<' + (d | tojson | safe | trim)
nothing is iterable, nothing is sequence, d is sequence, s is iterable, 1 is iterable, none is iterable, d is mapping
true is number, true is integer, 1 is true, false is false, 1.0 is float, none is none, n is not string, true is boolean
4 is even, 9 is divisibleby 3, 1 is sameas true, none is sameas(none), 2 is gt 1, 2 is in n
range(3) | list, range(1, 7, 2) | list, range(3, 0, -1) | list, dict(a=1), {'a': 1, 'b': {'c': 2}, 'a': 3}
range(1, *n[:1]) | list, dict(d, **{'b': 2, 'z': 0}), dict(a=1, **{}), s.split(*'l'), n | join(**{'d': '-'})
dict(a=1, **{'a': 2})
dict(**n)
range(*1)
nothing.x
nothing + 'a'
'a' + 1
1 // 0
1 < 'a'
1 in 'a'
none | length
n | select | length
nothing | tojson
n.append(1)
d.A[1][1:]
nothing()
raise_exception('no')
1 +
(1
""".strip().split("\n")

STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\nc\n\n",
    "a  {%- if true -%}  \n b {%+ if true +%}\n {{- ' c ' -}} \n{% endif %} {% endif %}\n  {{ 1 }}\n",
    "  {# x #}\na {#- y -#} b\r\n\t{#+ z +#}\nc { d } {{ '}}' }}\r",
    "{% if 0 %}a{% elif 1 %}b{% else %}c{% endif %}{% if nothing %}d{% else %}e{% endif %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}",
    "{% for x in n %}{{ loop.first, loop.last, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% for x in n if x > 1 %}{{ x, loop.index, loop.last }}{% endfor %}{% for x in [] %}a{% else %}b{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{% for c in 'é1' %}{{ c, loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for x in n %}{% if x == 3 %}{% continue %}{% endif %}{{ x }}{% break %}{% else %}else{% endfor %}",
    "{% set y = 0 %}{% for x in n %}{{ y }}{% set y = x %}{{ y }}{% endfor %}{{ y }}{{ x }}",
    "{% set z = namespace(t=0) %}{% for x in n if z.t < 4 %}{% set z.t = z.t + x %}{% endfor %}{{ z.t, z['t'], z.u }}",
    "{% set a, (b, c) = 1, (2, 3) %}{% set t %}x{% set a = 5 %}{{ a }}{% endset %}{{ a, b, c, t }}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c, x, s }}{% endmacro %}{% for x in n %}{{ m(x, c=0) }}{% endfor %}",
    "{% macro f(k) %}{{ k }}{% if k %}{{ f(k - 1) | upper }}{% endif %}{% set s = 1 %}{% endmacro %}{{ f(3), s }}",
    "{% generation %}a{% set s = 1 %}{% endgeneration %}{{ s }}",
    "{% set a, b = n %}",
    "{% set d.b = 1 %}",
    "{% for x in none %}{% endfor %}",
    "{% if true %}",
    "{# open",
]

SNIPPETS = [f"{{{{ {expression} }}}}" for expression in EXPRESSIONS] + STATEMENTS
