"""Every public Agentflow V2 export completes a dry run, unless the export is invalid."""

import pytest

from orchestrator import FlowError, load

EXPECTED_ERRORS = {
    "v2-interacting-with-api": '"Send HTTP Request" (httpAgentflow_0): The input url is empty.',
    "v2-dev-team": '"Planner" (agentAgentflow_0): The input agentModel is empty.',
    "v2-get-pull-request": '"Start" (startAgentflow_0): It leads nowhere.',
    "v2-thesis-evaluator": '"End" (endAgentflow_0): The node type endAgentflow is not supported.',
}


def get_dry_run_outcome(path):
    try:
        flow = load(path, db=":memory:", dry_run=True)
    except FlowError as error:
        return str(error)
    result = flow.run("Hello there")
    while result.pending:
        result = flow.resume("proceed", session=result.session)
    return "answered" if result.text else "silent"


@pytest.mark.slow
def test_every_flow_completes_dry_run_or_reports_expected_error(shared):
    paths = sorted(shared.glob("flows/flowise-*/v2-*.json"))
    outcomes = [(path.stem, get_dry_run_outcome(path)) for path in paths]
    assert len(paths) >= 30
    assert [(name, text) for name, text in outcomes if EXPECTED_ERRORS.get(name, "answered") not in text] == []
