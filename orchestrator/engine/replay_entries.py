"""Selection of the journal entries that a turn stores, and of those from which a rerun replays its earlier steps.

A rerun executes the flow from its start on a journal that ends where the chosen step ended, without that step's own
entries. Each earlier operation then finds its result, as it does after a pause or a crash.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from orchestrator.core.runtime.journal import ANSWER_PREFIX, Journal, deserialize_as
from orchestrator.core.runtime.trace import STEP_PREFIX
from orchestrator.core.types.result import Step, Usage

_SUBFLOW_PREFIX, _ALIAS_PREFIX = "subflow:", "alias:"
_SUBFLOW_KEY = re.compile(r"(subflow:.*?\|)(.*)", re.DOTALL)
_REPLAYABLE_KEY = re.compile(r"(?!request:|call:|subflow_turn:)(step:|echo:|workflow$|.*[/#])", re.DOTALL)
"""An operation's key has a slash, and a workflow execution's has a number sign. Other entries describe the run."""


def build_subflow_step_key(run_id: str, key: str) -> str:
    """Return the key in the caller's trace of the step `key` of the sub-flow run `run_id`."""
    return key if key.startswith(_SUBFLOW_PREFIX) else f"{_SUBFLOW_PREFIX}{run_id}|{STEP_PREFIX}{key}"


def _split_key(key: str) -> tuple[str, str]:
    """Return the prefix of the sub-flow journal that has `key`, or an empty string, and the key within that journal."""
    match = _SUBFLOW_KEY.fullmatch(key)
    return (match[1], match[2]) if match else ("", key)


def select_replayable_entries(journal: Journal, stored_entries: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `journal` that a rerun needs and `stored_entries` lacks. A step is reduced to its id."""
    entries: dict[str, Any] = {}
    for key, value in journal.entries.items():
        prefix, local_key = _split_key(key)
        if (key in stored_entries and stored_entries[key] is value) or (
            local_key and not _REPLAYABLE_KEY.match(local_key)
        ):
            continue
        if local_key.startswith(STEP_PREFIX):
            entries[key] = None if prefix else deserialize_as(Step, journal.get_entry(key)).id
        else:
            entries[key] = journal.get_entry(key)
    return entries


def select_earlier_entries(
    entries: Mapping[str, Any], steps: Mapping[str, Step], step: Step, step_key: str, run_id: str
) -> dict[str, Any]:
    """Return the journal from which the run `run_id` repeats `step`.

    Args:
        entries: The stored entries of the run, in order.
        steps: The stored steps of the run, by id.
        step: The first step that must execute again.
        step_key: The execution key of `step`.
        run_id: The id of the stored run.
    """
    step_prefix, local_step_key = _split_key(step_key)
    local_step_key = local_step_key.removeprefix(STEP_PREFIX) if step_prefix else local_step_key
    end_key = f"{step_prefix}{STEP_PREFIX}{local_step_key}"
    # The entries of the step's operations, of its nested runs and of the sub-flows that it calls.
    own_key = re.compile(rf"(^|:){re.escape(local_step_key)}($|[/\[+])")

    def is_own_entry(key: str) -> bool:
        prefix, local_key = _split_key(key)
        return bool(own_key.search(local_key if prefix == step_prefix else prefix))

    keys = list(takewhile(end_key.__ne__, entries))
    if step.status == "finished" and end_key not in entries:  # A set-up step has no entry of its own.
        keys = list(takewhile(lambda key: not is_own_entry(key), keys))
    keys = [key for key in keys if not is_own_entry(key)]
    # An approval must not apply to a call that executes again, so only those of finished steps are replayed.
    answer_prefixes = tuple(
        f"{ANSWER_PREFIX}{run_id}:{key.removeprefix(STEP_PREFIX)}/" for key in keys if key.startswith(STEP_PREFIX)
    )
    selected: dict[str, Any] = {}
    for key in keys:
        local_key = _split_key(key)[1]
        if local_key.startswith(STEP_PREFIX):
            if earlier_step := steps.get(entries[key]):
                selected[key] = replace(earlier_step, usage=Usage())
        elif not local_key.startswith((ANSWER_PREFIX, _ALIAS_PREFIX)) or key.startswith(answer_prefixes):
            selected[key] = entries[key]
    # If the flow was edited during the run, an alias maps an operation's position to the key of its result.
    aliases = {key.split(":", 2)[2]: entries[key] for key in keys if key.startswith(_ALIAS_PREFIX)}
    return selected | {position: selected[key] for position, key in aliases.items() if key in selected}


def rename_run(entries: Mapping[str, Any], old_id: str, new_id: str) -> dict[str, Any]:
    """Return `entries` for the run `new_id`. The keys of answers and of sub-flows' entries contain the run's id."""
    pattern = re.compile(rf"^((?:{STEP_PREFIX})?(?:{ANSWER_PREFIX}|{_SUBFLOW_PREFIX})){re.escape(old_id)}:")
    return {pattern.sub(lambda match: f"{match[1]}{new_id}:", key): value for key, value in entries.items()}
