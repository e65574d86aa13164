"""The code node, which runs JavaScript or Python in a sandbox."""

from collections.abc import Iterable
from typing import Any, Literal

from orchestrator.core.sandbox.module_scanner import find_missing_modules
from orchestrator.core.templating.quoting import fill_source
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.scripts import get_code_requirements, run_script
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.conversion import to_template_text


class Code(FastGPTNode, export="code"):
    """Runs JavaScript or Python."""

    raw_inputs = frozenset({"code", "codeType", "system_addInputParam"})
    tool_output_key = "system_rawResponse"
    response_fields = {"customOutputs": "system_rawResponse"}

    code: str
    """The source code. It defines `main`, which receives the added inputs and returns the outputs."""
    code_type: Literal["js", "py"] = "js"
    """The language: JavaScript or Python."""

    def needs(self) -> Iterable[Need]:
        return (
            [self.get_extra_requirement("python-code", "componentize_py")]
            if self.code_type == "py"
            else get_code_requirements(self, self.code)
        )

    async def run(self, visit: WorkflowContext) -> NodeResult:
        if missing := ", ".join(self.env.policy.list_stubbed(self._find_missing_dependencies)):
            visit.run.add_notice(f'Stand-in for code that needs {missing} in "{self.title}"')
            text = f"[Dry run: a stand-in for code that needs {missing}.]"
            return NodeResult({output.key: text for output in self.spec.outputs.values() if output.is_custom})
        resolver = self.create_resolver(visit)
        try:
            source = fill_source(self.code, self.code_type, resolver.lookup_name, to_template_text)
            result = await self._execute_source(source, self.resolve_inputs(visit, resolver))
        except RunError as error:
            return self.recover_from_error(visit, error)
        visit.step.output = {"system_rawResponse": result}
        if not isinstance(result, dict) and any(output.is_custom for output in self.spec.outputs.values()):
            visit.run.add_notice(f'"{self.title}": The result of `main` is not an object, so the outputs are unset.')
        return NodeResult({**(result if isinstance(result, dict) else {}), "system_rawResponse": result})

    def _find_missing_dependencies(self) -> Iterable[str]:
        if self.code_type == "py":
            return [f"the extra {need.name}" for need in self.needs() if not need.met]
        return find_missing_modules(self.code)

    async def _execute_source(self, source: str, arguments: Values) -> Any:
        limits = self.env.limits
        if self.code_type == "py":
            from orchestrator.core.sandbox.python import run_python

            return await run_python(source, arguments, http=self.http, limits=limits)
        script = f"{source}\n;return await main(globalThis.variables)"
        return await run_script(self, self.code, script, {"variables": arguments}, arguments)
