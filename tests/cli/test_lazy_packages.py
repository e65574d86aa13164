"""A package that only re-exports names behaves the same when its imports are deferred."""

import importlib
import sys

import pytest

from orchestrator.cli.lazy_packages import LazyPackageFinder


@pytest.fixture
def import_package(tmp_path, monkeypatch):
    def import_with_source(source):
        (tmp_path / "shapes").mkdir()
        for name, text in {"__init__": source, "circle": "Circle = 1", "square": "Square = 4"}.items():
            (tmp_path / "shapes" / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "meta_path", [LazyPackageFinder({"shapes"}), *sys.meta_path])
        return importlib.import_module("shapes")

    yield import_with_source
    for name in ("shapes", "shapes.circle", "shapes.square"):
        sys.modules.pop(name, None)


def test_only_the_used_module_is_imported(import_package):
    shapes = import_package('"""Doc."""\nfrom .circle import Circle as Round\nfrom shapes.square import Square\nn = 2')

    assert (shapes.Round, shapes.n, shapes.__all__) == (1, 2, ["Round", "Square"])
    assert {"Round", "Square", "n"} <= set(dir(shapes))
    assert "shapes.square" not in sys.modules
    assert shapes.square.Square == 4
    assert not hasattr(shapes, "Triangle")


@pytest.mark.parametrize(
    "source",
    [
        "from .square import *",
        "from .square import Square\nArea = Square * Square",
        "from .square import Square\nALL = [Square]",
    ],
)
def test_package_with_other_statements_is_imported_normally(import_package, source):
    assert vars(import_package(source))["Square"] == 4
