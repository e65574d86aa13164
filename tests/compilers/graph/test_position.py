"""A resumed run continues from the position that its journal records, also on an edited graph."""

import pytest

from orchestrator import RunError
from tests.support.durable import load_flow
from tests.support.flowise import SequentialBuilder, get_request_text


def build_pipeline(*, has_new_first_step):
    """Build two branches of unequal length that join, optionally after one more step."""
    builder = SequentialBuilder()
    first = builder.add_llm("First")
    short_branch, long_branch = (
        builder.add_llm("Short", first),
        builder.add_llm("Long2", builder.add_llm("Long1", first)),
    )
    builder.add_end(builder.add_llm("Join", short_branch, long_branch))
    if has_new_first_step:
        builder.add_end(builder.add_llm("New"))
    return builder


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("failure_count", [1, 2])
def test_resumed_run_keeps_a_half_complete_join_and_repeats_no_step(model, tmp_path, is_edited, failure_count):
    model.set_rules({"when": "[Long2]", "status": 401, "times": failure_count}, {"text": "Done."})
    database = str(tmp_path / "runs.db")
    with pytest.raises(RunError, match="Long2"):
        load_flow(build_pipeline(has_new_first_step=False), database).run("Go", session="ada")
    flow = load_flow(build_pipeline(has_new_first_step=is_edited), database)
    for _ in range(failure_count - 1):
        with pytest.raises(RunError, match="Long2"):
            flow.resume(session="ada")

    flow.resume(session="ada")

    names = [get_request_text(request).partition("]")[0].lstrip("[") for request in model.requests]
    assert sorted(names) == ["First", "Join", "Long1", *["Long2"] * (failure_count + 1), "Short"]
