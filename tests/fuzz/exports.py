"""Mutate the example flows as manual edits, scripts and other canvas versions do, then check and run the result."""

import json
from functools import cache
from pathlib import Path

from orchestrator import Limits, OrchestratorError, Settings, check, load

EXAMPLES = Path(__file__).parents[2] / "examples"
SEEDS = Path(__file__).with_name("seeds")
SETTINGS = Settings(limits=Limits(code_seconds=2, run_seconds=20))
UNUSUAL_VALUES = [
    *(None, True, False, 0, -1, 2, 1.5, 10**30, float("inf"), float("nan")),
    *("", " ", "0", "-1", "x", "null", "[]", "{}", "[null]", "[{}]", '{"a": null}', "{", "\0", "\ud800", "名前"),
    *("{{", "{{question}}", "{{lost_0.data.instance}}", "{{$flow.state.x}}", "{{$a.b$}}", "{x}", "<p>", "http://["),
    *([], [None], [[]], [{}], [""], ["a", "b"], [1, 2], {}, {"a": None}, {"key": []}),
]
_CANVAS_ONLY_KEYS = {"inputParams", "inputAnchors", "position", "positionAbsolute", "baseClasses", "description"}
_PROGRAMMING_ERRORS = (
    AttributeError,
    LookupError,
    TypeError,
    AssertionError,
    ArithmeticError,
    NameError,
    RecursionError,
)


@cache
def read_example_exports():
    return [path.read_text("utf-8") for path in sorted([*EXAMPLES.rglob("*.json"), *SEEDS.iterdir()])]


def iter_locations(value):
    """Yield each `(container, key)` pair in `value`, without descending into keys that only the canvas reads."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list) and key not in _CANVAS_ONLY_KEYS:
            yield from iter_locations(value[key])


def mutate_document(document, random):
    if not (locations := list(iter_locations(document))):
        return
    container, key = random.choice(locations)
    value = container[key]
    match random.randrange(8):
        case 0:
            del container[key]
        case 1:
            other, name = random.choice(locations)
            container[key] = json.loads(json.dumps(other[name]))
        case 2:  # Copying the same field from elsewhere reconnects edges and swaps node types.
            container[key] = json.loads(
                json.dumps(random.choice([other[name] for other, name in locations if name == key]))
            )
        case 3 if isinstance(container, list):
            container.append(json.loads(json.dumps(value)))
        case 3 if isinstance(value, str):
            container[key] = value[: random.randrange(len(value) + 1)]
        case 4 | 5 if (embedded := _parse_embedded_json(value)) is not None:
            mutate_document(embedded, random)
            container[key] = json.dumps(embedded)
        case _:
            container[key] = json.loads(json.dumps(random.choice(UNUSUAL_VALUES)))


def _parse_embedded_json(value):
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("[", "{")) else None
    except ValueError:
        return None


def generate_mutant(random):
    document = json.loads(random.choice(read_example_exports()))
    for _ in range(random.randint(1, 3)):
        mutate_document(document, random)
    return json.dumps(document)


def try_export(text, *, run=True):
    """Check the export `text`, dry-run it if it is valid and `run` is set, and return whether it is valid.

    `check` must never raise. The dry run may fail, but not because of a programming error.
    """
    report = check(text, settings=SETTINGS)
    if report.ok and run:
        try:
            flow = load(text, settings=SETTINGS, dry_run=True)
            if pending := flow.run("Hello", session="fuzz").pending:
                flow.resume(next(iter(pending.options), {field.key: "1" for field in pending.fields}), session="fuzz")
        except OrchestratorError as error:
            cause = error
            while isinstance(cause, OrchestratorError):
                cause = cause.__cause__
            if isinstance(cause, _PROGRAMMING_ERRORS):
                raise cause from None
    return report.ok
