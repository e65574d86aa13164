"""`flow.checkpointer` passes LangGraph's conformance suite for checkpointers."""

from itertools import count

from langgraph.checkpoint.conformance import checkpointer_test, validate

from orchestrator import load
from tests.support.flowise import build_chat


async def test_checkpointer_passes_the_conformance_suite(db):
    flow_numbers = count()

    @checkpointer_test(name="FlowCheckpointer")
    async def create_checkpointer():
        yield load(build_chat().to_export(), db=db, id=f"flow-{next(flow_numbers)}").checkpointer

    report = await validate(create_checkpointer)

    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()
