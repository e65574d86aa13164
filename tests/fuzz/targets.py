"""Invariants of the project's parsers. Each target takes bytes and raises if its invariant is violated."""

import json
import random
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator import FlowError, RunError, check
from orchestrator.core.llm.openai_transport.sse import SseDecoder
from orchestrator.core.templating import placeholders, prompt_template, quoting
from orchestrator.core.templating.zod import parse_zod_schema
from orchestrator.core.types.javascript_values import get_by_path, try_parse_json
from orchestrator.engine.loader import read_settings
from orchestrator.nodes.agentflow import rich_text
from orchestrator.nodes.fastgpt import conversion
from tests.fuzz import exports

SPECIAL_CHARACTERS = "\"'`\\\n{{x}} {x} ${x} */ ../?#&"
VALUE_TYPES = ("string", "number", "boolean", "object", "chatHistory", "arrayAny", "datasetQuote")
TARGETS = {}
"""Maps each target's name to its function and its seed inputs."""


class FuzzerRandom(random.Random):
    """A random generator that reads the fuzzer's bytes, so that coverage guides structure-aware mutation."""

    def __init__(self, data):
        super().__init__(0)
        self._bytes = iter(data)

    def getrandbits(self, count):
        chunk = bytes(next(self._bytes, 0) for _ in range((count + 7) // 8))
        return int.from_bytes(chunk) & ((1 << count) - 1)


def register_target(*seeds, text=True):
    def register_function(function):
        run_target = (lambda data: function(data.decode(errors="replace"))) if text else function
        TARGETS[function.__name__.removeprefix("fuzz_")] = (
            run_target,
            [seed.encode() if isinstance(seed, str) else seed for seed in seeds],
        )
        return function

    return register_function


_CHOICES = [random.Random(seed).randbytes(48) for seed in range(40)]


@register_target(*_CHOICES, text=False)
def fuzz_checking(data):
    exports.try_export(exports.generate_mutant(FuzzerRandom(data)), run=False)


@register_target(*_CHOICES, text=False)
def fuzz_running(data):
    exports.try_export(exports.generate_mutant(FuzzerRandom(data)))


@register_target(
    'db = "a.db"\n[limits]\nsteps = 3\n[variables]\nkey = {env = "KEY"}\n[flow.flow.limits]\nnodes = 99',
    'secrets_file = "keys"\n[credentials]\n"http://a" = "KEY"\n[hosts]\na = "b:1"\n[models]\n"gpt-4o-mini" = "a:b"',
    'folder = "~/a"\n[stores]\na = {path = "docs", embeddings = "local:a"}\n[files]\nfolderFiles_0 = "~/docs"',
    text=False,
)
def fuzz_settings(data):
    with tempfile.TemporaryDirectory() as directory, suppress(FlowError):
        path = Path(directory, "orchestrator.toml")
        path.write_bytes(data)
        check(exports.EXAMPLES / "retrieval/flow.yaml", settings=read_settings(path))


@register_target(
    "Hi {name}, {{ $flow.state.a[0] }} {{{x}}}", '{"a": {"b": {x}}}', "{{node_0.data.instance.a['b'].length}}"
)
def fuzz_templates(text):
    assert placeholders.fill_placeholders(text, lambda _: placeholders.UNKNOWN) == text
    marked = placeholders.fill_placeholders(text, lambda _: "\ud800")
    assert placeholders.fill_placeholders(text, lambda _: SPECIAL_CHARACTERS) == marked.replace(
        "\ud800", SPECIAL_CHARACTERS
    )
    placeholders.find_referenced_node_ids(text)
    placeholders.is_node_reference(text)
    names = prompt_template.find_template_variables(text)
    marked = prompt_template.render_template(text, dict.fromkeys(names, "\ud800"))
    assert prompt_template.render_template(text, dict.fromkeys(names, SPECIAL_CHARACTERS)) == marked.replace(
        "\ud800", SPECIAL_CHARACTERS
    )
    get_by_path({"a": [{"b": "[1]"}]}, text)


@register_target(
    'z.object({a: z.string().regex(/^a{2}[b/]+/i).describe("\\u0041"), "b": z.array(z.number().min(1e3)).optional()})',
    "z.union([z.enum(['a']).default(['a', {b: null}]), z.record(z.literal(-1.5)).nullish()]); // c",
)
def fuzz_zod(text):
    with suppress(ValueError):
        json.dumps(parse_zod_schema(text))


@register_target(
    '<p>a <em>b</em> <span data-id="q">{{ q }}</span></p><ol start="3"><li><p>c</p></li></ol><pre><code>d</code></pre>',
    '<table><tr><td colspan="2"><a href="b">**a**</a></td></tr></table><h1>_[a](b)_</h1>',
)
def fuzz_editor_html(text):
    rich_text.strip_markdown(text)
    with suppress(FlowError):
        rich_text.to_markdown(f"<p>{text}")


@register_target("0x1f", "-1.5e3", "{a: 'b', /* c */}", '[{"obj": "AI", "value": [{"text": {"content": 1e999}}]}]')
def fuzz_fastgpt_values(text):
    for value in (text, try_parse_json(text)):
        for value_type in VALUE_TYPES:
            conversion.to_template_text(conversion.coerce_value(value, value_type))
        for item in conversion.filter_items_by_type(value, dict):
            conversion.from_chat_item(item)


@register_target(
    '{"a": "b {{x}}", "c": {{x}}, // d\n}', "{'{{x}}': [{{ x }}]}", "{{x}}/a/{{x}}?b={{x}}", "a = /[/]/; `{{x}}`"
)
def fuzz_bodies(text):
    """Verify that inserted values stay data: a body that is JSON with a plain value is JSON with any value."""
    for encoded in (False, True):
        with suppress(RunError):
            quoting.fill_url(text, lambda _: SPECIAL_CHARACTERS, encoded=encoded)
    for language in ("js", "py"):
        quoting.fill_source(text, language, lambda _: SPECIAL_CHARACTERS)
    try:
        quoting.fill_json(text, lambda _: "x")
    except ValueError:
        return
    quoting.fill_json(text, lambda _: SPECIAL_CHARACTERS)


@register_target(b"\x03\xef\xbb\xbfdata: a\r\ndata:b\r\n\r\n: c\n\nevent: d\rdata\r\r", text=False)
def fuzz_stream(data):
    """Verify that the decoded events do not depend on the chunk boundaries."""
    if len(data) > 1:
        size, payload, decoder = data[0] % 16 + 1, data[1:], SseDecoder()
        chunks = [payload[start : start + size] for start in range(0, len(payload), size)]
        assert [event for chunk in chunks for event in decoder.decode_chunk(chunk)] == SseDecoder().decode_chunk(
            payload
        )
