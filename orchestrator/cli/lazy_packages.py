"""Deferred re-exports for Python 3.14, which lacks the lazy imports of PEP 810."""

import ast
import importlib
from collections.abc import Collection, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class LazyPackageFinder:
    """A finder for `sys.meta_path` that makes each of `package_names` import its re-exports on first use."""

    def __init__(self, package_names: Collection[str]) -> None:
        self._package_names = package_names

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._package_names else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _LazyPackageLoader(name, spec.loader.path)
        return spec


class _LazyPackageLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Execute `module` normally, unless it consists only of `from` imports and constants."""
        origins: dict[str, tuple[str, str]] = {}
        for statement in ast.parse(self.get_data(self.path)).body:
            match statement:
                case ast.ImportFrom(str(source), aliases, level) if aliases[0].name != "*":
                    origins |= {alias.asname or alias.name: ("." * level + source, alias.name) for alias in aliases}
                case ast.Assign([ast.Name(name)], value) if _is_literal(value):
                    setattr(module, name, ast.literal_eval(value))
                case ast.Expr(ast.Constant()):
                    pass
                case _:
                    return super().exec_module(module)

        def import_attribute(name: str) -> Any:
            if name in origins:
                origin, attribute = origins[name]
                return getattr(importlib.import_module(origin, module.__name__), attribute)
            if PathFinder.find_spec(name, module.__path__):  # An eager import may have bound this submodule.
                return importlib.import_module(f".{name}", module.__name__)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module).setdefault("__all__", [name for name in origins if not name.startswith("_")])
        vars(module).update(__getattr__=import_attribute, __dir__=lambda: list(origins | vars(module)))
        return None


def _is_literal(expression: ast.expr) -> bool:
    return isinstance(expression, ast.Constant) or (
        isinstance(expression, ast.List) and all(map(_is_literal, expression.elts))
    )
