"""Statically finds the modules that a script imports and the sandbox does not provide."""

import re

from orchestrator.core.sandbox.quickjs_worker.module_registry import MODULES

# Comments and literals are matched only so that they are skipped. An unterminated one matches to the end of its line or
# of the source, which keeps the scan linear.
_TOKEN_PATTERN = re.compile(
    r"""
      (?<![\w$.])
        (?: (?:require|import) \s*+ \( \s*+
          | import \s*+ (?: (?: [\w$]++ \s*+ ,? \s*+ )? (?: \{[^{}]*+\} | \*\s*as\s+[\w$]++ )? \s*+ from \s*+ )?
        )
        (?P<quote>['"`]) (?P<module>[\w@/.:~-]+) (?P=quote)
    | //[^\n]*
    | /\* .*? (?:\*/|\Z)
    | '(?:\\.|[^'\\\n])*+'?
    | "(?:\\.|[^"\\\n])*+"?
    | `(?:\\.|[^`\\])*+`?
    | (?: [=(,:;!&|?] | \breturn ) \s*+ /(?![/*]) (?: \\. | \[(?:\\.|[^\]\\\n])*+\]? | [^/\\\n] )*+ /?
    """,
    re.VERBOSE | re.DOTALL,
)


def find_missing_modules(source: str) -> list[str]:
    """Return the modules that `source` requires or imports and the sandbox lacks, in order of appearance."""
    module_names = (
        token["module"].removeprefix("node:") for token in _TOKEN_PATTERN.finditer(source) if token["module"]
    )
    return list(dict.fromkeys(name for name in module_names if name not in MODULES))
