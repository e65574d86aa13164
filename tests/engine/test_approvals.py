"""A guarded action runs only with its own approval, whatever happens between the pause and the answer."""

import asyncio
import contextlib
import json
from collections import Counter
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from orchestrator import FlowError, OrchestratorError, Settings, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder, create_custom_input
from tests.support.flowise import SequentialBuilder, get_request_text


def build_sequential_agent(prompt, is_guarded=True):
    canvas = SequentialBuilder()
    tools = [canvas.add_node("customTool", selectedTool="pay")]
    return canvas.add_end(
        canvas.add_agent("Clerk", tools=tools, interrupt=is_guarded, systemMessagePrompt=prompt)
    ).to_export()


def build_tool_node(prompt, is_guarded=True):
    canvas = SequentialBuilder()
    planner, tools = (
        canvas.add_llm("Planner", systemMessagePrompt=prompt),
        [canvas.add_node("customTool", selectedTool="pay")],
    )
    tool_node = canvas.add_node("seqToolNode", toolNodeName="Pay", llmNode=planner, tools=tools, interrupt=is_guarded)
    return canvas.add_end(canvas.add_llm("Reporter", tool_node)).to_export()


def build_agentflow_agent(prompt, is_guarded=True, **inputs):
    canvas, tools = AgentflowBuilder(), [("customTool", {"selectedTool": "pay"})]
    canvas.add_agent("Clerk", canvas.start, system=prompt, **{"guarded" if is_guarded else "tools": tools}, **inputs)
    return canvas.to_export()


def build_human_input(prompt):
    canvas = AgentflowBuilder()
    question = canvas.add_human_input(canvas.start, text=f"{prompt} Pay {{{{ question }}}}?")
    arguments = [{"inputArgName": "payee", "inputArgValue": "{{ question }}"}]
    tool = {"toolAgentflowSelectedTool": "customTool", "toolAgentflowSelectedToolConfig": {"selectedTool": "pay"}}
    canvas.add_node("tool", canvas.add_llm("Planner", question[0]), toolInputArgs=arguments, **tool)
    canvas.add_reply("Not paid.", question[1])
    return canvas.to_export()


def build_fastgpt_tool_chain(prompt):
    builder = FastGPTBuilder()
    payee = create_custom_input(value_type="string", toolDescription="Who is paid.")
    parameters = builder.add_node("toolParams", id="pay", outputs=["payee"], payee=payee)
    builder.attach_tool(builder.add_chat(builder.start, type_="tools", systemPrompt=prompt), parameters)
    choice = builder.add_user_select(f"Pay {parameters['payee']}?", ["approve", "reject"], parameters)
    builder.add_plugin_call("pay", choice.select_handle("approve"), payee=create_custom_input(parameters["payee"]))
    builder.add_text("The user refused.", choice.select_handle("reject"))
    return builder.to_export()


TOOL_FLOWS = [build_sequential_agent, build_tool_node, build_agentflow_agent]
ALL_FLOWS = [*TOOL_FLOWS, build_human_input, build_fastgpt_tool_chain]


class PaymentFixture:
    """Loads versions of one flow whose tool `pay` logs its payees, and scripts a model that calls it."""

    def __init__(self, model, build_export):
        self.model, self.build_export = model, build_export
        self.payees, self.session = [], uuid4().hex

    def load_flow(self, prompt="Version 0.", **options):
        def pay(payee: str) -> str:
            """Send money."""
            self.payees.append(payee)
            return "Receipt"

        return load(self.build_export(prompt, **options), id="payments", settings=Settings(tools={"pay": pay}))

    def set_payment_rules(self, payee, *first_rules, tool_name="pay"):
        self.model.set_rules(
            *first_rules,
            {"when": "about to be made", "text": "May I?"},
            {"when": "Receipt", "text": "Paid."},
            {"when": "refused", "text": "Not paid."},
            {"offered": "pay", "calls": [{"name": tool_name, "args": {"payee": payee}}]},
            {"text": "Nothing to do."},
        )

    def pause_payment(self, payee="ada", **options):
        self.set_payment_rules(payee, **options)
        return self.load_flow().run(payee, session=self.session).pending


@pytest.mark.parametrize("build_export", TOOL_FLOWS)
def test_tool_name_in_another_case_requires_approval(model, build_export):
    fixture = PaymentFixture(model, build_export)
    pending = fixture.pause_payment(tool_name="Pay")
    assert ([call["name"] for call in pending.tool_calls], fixture.payees) == (["pay"], [])
    fixture.load_flow().resume("approve", session=fixture.session)
    assert fixture.payees == ["ada"]


@pytest.mark.parametrize("build_export", TOOL_FLOWS)
def test_approval_feedback_reaches_the_model_after_the_tool_result(model, build_export):
    fixture = PaymentFixture(model, build_export)
    fixture.pause_payment()
    result = fixture.load_flow().resume("approve", session=fixture.session, feedback="Send a copy.")
    last_messages = [(message["role"], message["content"]) for message in model.requests[-1]["messages"][-2:]]
    assert (last_messages, result.text) == ([("tool", "Receipt"), ("user", "Send a copy.")], "Paid.")


@pytest.mark.parametrize("build_export", [build_sequential_agent, build_agentflow_agent])
def test_approval_does_not_cover_the_call_that_an_edited_prompt_produces(model, build_export):
    fixture = PaymentFixture(model, build_export)
    first_pause = fixture.pause_payment()
    fixture.set_payment_rules("bob")
    edited_flow = fixture.load_flow("Version 1.")

    second_pause = edited_flow.resume("approve", session=fixture.session).pending

    assert "Version 1." in get_request_text(model.requests[0])
    assert (second_pause.tool_calls[0]["args"], fixture.payees) == ({"payee": "bob"}, [])
    assert second_pause.id != first_pause.id
    assert edited_flow.resume("approve", session=fixture.session).text == "Paid."
    assert fixture.payees == ["bob"]


@pytest.mark.slow
@pytest.mark.parametrize("build_export", [build_sequential_agent, build_agentflow_agent, build_fastgpt_tool_chain])
def test_finished_call_is_not_repeated_after_an_edit(model, build_export):
    fixture = PaymentFixture(model, build_export)
    fixture.pause_payment()
    fixture.set_payment_rules("ada", {"when": "Receipt", "status": 400})
    with pytest.raises(OrchestratorError):
        fixture.load_flow().resume("approve", session=fixture.session)
    fixture.set_payment_rules("ada")

    assert fixture.load_flow("Version 1.").resume(session=fixture.session).text == "Paid."
    assert fixture.payees == ["ada"]


def test_summary_is_not_replayed_as_the_reply_after_a_memory_edit(model):
    fixture = PaymentFixture(model, build_agentflow_agent)
    fixture.set_payment_rules("ada", {"last": "summary of a conversation", "text": "The summary."})
    fixture.load_flow(MemoryType="conversationSummary").run("ada", session=fixture.session)

    assert fixture.load_flow().resume("approve", session=fixture.session).text == "Paid."
    assert fixture.payees == ["ada"]


@pytest.mark.slow
@pytest.mark.parametrize("next_payee", ["ada", "bob"])
@pytest.mark.parametrize("build_export", TOOL_FLOWS)
def test_rejection_persists_after_an_edit_removes_the_guard(model, build_export, next_payee):
    fixture = PaymentFixture(model, build_export)
    fixture.pause_payment()
    fixture.set_payment_rules(next_payee)
    with contextlib.suppress(FlowError):
        fixture.load_flow("Version 1.", is_guarded=False).resume("reject", session=fixture.session)
    assert fixture.payees == []


def test_rejection_persists_after_an_edit_renames_the_tool_and_removes_the_guard(model):
    fixture = PaymentFixture(model, build_agentflow_agent)
    fixture.pause_payment()

    def transfer(payee: str) -> str:
        fixture.payees.append(payee)
        return "Receipt"

    model.set_rules({"offered": "transfer", "times": 1, "calls": [{"name": "transfer", "args": {"payee": "ada"}}]})
    export = build_agentflow_agent("Version 1.", is_guarded=False)
    edited_flow = load(export, id="payments", settings=Settings(tools={"pay": transfer}))
    result = edited_flow.resume("reject", session=fixture.session)

    assert (fixture.payees, result.pending.tool_calls[0]["name"]) == ([], "transfer")


def test_rejection_in_a_subflow_persists_after_an_edit_removes_the_guard(model):
    fixture = PaymentFixture(model, build_agentflow_agent)

    def load_caller(prompt, **options):
        def pay(payee: str) -> str:
            fixture.payees.append(payee)
            return "Receipt"

        Path("child.json").write_text(json.dumps(build_agentflow_agent(prompt, **options)))
        canvas = AgentflowBuilder()
        canvas.add_node("executeFlow", canvas.start, executeFlowSelectedFlow="child", executeFlowInput="Pay")
        return load(
            canvas.to_export(), id="caller", settings=Settings(tools={"pay": pay}, subflows={"child": "child.json"})
        )

    fixture.set_payment_rules("ada")
    assert load_caller("Version 0.").run("Pay", session=fixture.session).pending

    result = load_caller("Version 1.", is_guarded=False).resume("reject", session=fixture.session)

    assert (result.text, fixture.payees) == ("Nothing to do.", [])


def test_rejection_persists_after_the_question_is_reworded(model):
    fixture = PaymentFixture(model, build_human_input)
    fixture.pause_payment()
    assert fixture.load_flow("Version 1.").resume("reject", session=fixture.session).text == "Not paid."


def test_reworded_question_needs_a_new_approval(model):
    fixture = PaymentFixture(model, build_human_input)
    fixture.pause_payment()
    result = fixture.load_flow("Version 1.").resume("approve", session=fixture.session)
    assert ("Version 1." in result.pending.prompt, fixture.payees) == (True, [])


def test_fastgpt_answer_has_the_reply_to_the_edited_prompt(model):
    fixture = PaymentFixture(model, build_fastgpt_tool_chain)
    model.set_rules({"text": "One moment.", "calls": [{"name": "pay", "args": {"payee": "ada"}}]})
    fixture.load_flow().run("ada", session=fixture.session)
    model.set_rules({"text": "Payments are closed."})
    assert fixture.load_flow("Version 1.").resume("approve", session=fixture.session).text == "Payments are closed."


class Scenario(PaymentFixture):
    """Applies operations to one session, and records the decisions against which the payments are checked."""

    def __init__(self, model, build_export):
        super().__init__(model, build_export)
        self.flow, self.payee = self.load_flow(), ""
        self.edit_count = self.question_count = 0
        self.pending = self.last_pending = None
        self.approvals = Counter()
        self.proposed_payees = {}

    async def apply_operation(self, operation, failure):
        if operation == "edit":
            self.edit_count += 1
            self.flow = self.load_flow(f"Version {self.edit_count}.")
        elif operation == "ask" and not self.pending:
            self.question_count += 1
            self.payee = f"payee{self.question_count}"
            await self.run_turn(self.flow.arun(self.payee, session=self.session), failure)
        elif operation == "resume":
            await self.run_turn(self.flow.aresume(session=self.session), failure)
        elif operation != "ask":
            await self.answer_pause(operation, failure)

    async def answer_pause(self, operation, failure):
        verdict, _, target_mode = operation.partition(" ")
        pause_id = self.last_pending.id if target_mode and self.last_pending else ""
        turn = self.flow.aresume(verdict, session=self.session, to=pause_id)
        if not self.pending:
            self.model.set_rules()
            with pytest.raises(FlowError) as raised:
                await turn
            assert (raised.value.problems[0].code, self.model.requests) == ("not-paused", [])
            return
        if verdict == "approve":
            pause_text = f"{self.pending.tool_calls} {self.pending.prompt}"
            self.approvals[next(payee for payee in reversed(self.proposed_payees) if payee in pause_text)] += 1
        self.pending = None
        await self.run_turn(turn, failure)

    async def run_turn(self, turn, failure):
        """Await `turn`. Each edit changes the payee, and `failure` makes the next model call fail or be cancelled."""
        model_payee = f"{self.payee}-{self.edit_count}."
        self.proposed_payees |= dict.fromkeys([self.payee, model_payee])
        self.set_payment_rules(model_payee, *{"fail": [{"status": 400}], "stop": [{"delay": 60}]}.get(failure, []))
        task = asyncio.create_task(turn)
        while failure == "stop" and not task.done():
            await asyncio.wait([task], timeout=0.005)
            if self.model.requests:
                task.cancel()
        with contextlib.suppress(OrchestratorError, asyncio.CancelledError):
            self.pending = (await task).pending
            self.last_pending = self.pending or self.last_pending


OPERATIONS = st.sampled_from(["ask", "approve", "reject", "approve by id", "reject by id", "edit", "resume"])
FAILURES = st.sampled_from([None, None, "fail", "stop"])


@pytest.mark.parametrize("build_export", ALL_FLOWS)
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(operations=st.lists(st.tuples(OPERATIONS, FAILURES), min_size=3, max_size=10))
@example(operations=[("approve", "stop"), ("reject", None), ("resume", None)])
@example(operations=[("approve", "fail"), ("edit", None), ("resume", None), ("reject", None)])
@example(operations=[("edit", None), ("reject", "fail"), ("edit", None), ("resume", None), ("approve", None)])
@pytest.mark.slow
def test_no_guarded_action_runs_without_its_own_approval(model, build_export, operations):
    async def run_scenario():
        scenario = Scenario(model, build_export)
        await scenario.apply_operation("ask", None)
        assert scenario.pending
        for operation, failure in operations:
            await scenario.apply_operation(operation, failure)
            assert Counter(scenario.payees) <= scenario.approvals

    asyncio.run(run_scenario())
