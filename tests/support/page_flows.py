"""Flows that several of the page's tests serve."""

from tests.support import flowise
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder

PROMPT = "Answer <b>at length</b>."


def build_clerk_flows():
    """Build one flow of each kind, in which the step Clerk has the prompt `PROMPT`."""
    chain = flowise.FlowiseBuilder()
    prompt = chain.add_node("promptTemplate", template=PROMPT)
    chain.add_node("llmChain", chainName="Clerk", model=chain.add_model(), prompt=prompt)
    sequential = flowise.SequentialBuilder()
    tools = [sequential.add_node("calculator")]
    sequential.add_end(
        sequential.add_agent("Clerk", sequential.add_llm("First"), systemMessagePrompt=PROMPT, tools=tools)
    )
    agentflow = AgentflowBuilder()
    agentflow.add_llm("Clerk", agentflow.add_llm("First", agentflow.start), system=PROMPT)
    workflow = FastGPTBuilder()
    workflow.add_chat(workflow.add_chat(workflow.start, isResponseAnswerText=False), id="Clerk", systemPrompt=PROMPT)
    team = flowise.FlowiseBuilder()
    clerk = {"workerName": "Clerk", "workerPrompt": PROMPT, "tools": [team.add_node("calculator")]}
    flowise.build_team(clerk, canvas=team)
    return {"chain": chain, "team": team, "sequential": sequential, "agentflow": agentflow, "workflow": workflow}
