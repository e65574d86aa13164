import pytest

from orchestrator import FlowError, Settings
from tests.support.vendor import build_tool_agent, call_tool

BASE = "C:\\Users\\ada\\work"


@pytest.mark.parametrize(("base", "key"), [(BASE, BASE), ("", "TYPE_0")])
def test_file_is_written_and_read_in_bound_directory(model, tmp_path, base, key):
    def call_file_tool(type_, name, **arguments):
        settings = Settings(files={key.replace("TYPE", type_): "out"})
        return call_tool(model, build_tool_agent(type_, basePath=base), name, arguments, settings)

    call_file_tool("writeFile", "write_file", file_path="src/a.txt", text="Grüße\n")
    assert (tmp_path / "out/src/a.txt").read_text("utf-8") == "Grüße\n"
    assert call_file_tool("readFile", "read_file", file_path="src/a.txt") == "Grüße\n"
    assert call_file_tool("readFile", "read_file", file_path="lost.txt") == "lost.txt: No such file or directory."


@pytest.mark.parametrize("base", ["/work", ""])
@pytest.mark.parametrize("path", ["../kept/a.txt", "link/a.txt", "/kept/a.txt"])
def test_path_outside_node_directory_is_rejected(model, tmp_path, base, path):
    for name in ("out", "kept"):
        (tmp_path / name).mkdir()
    (tmp_path / "kept/a.txt").write_text("private")
    (tmp_path / "out/link").symlink_to(tmp_path / "kept")
    settings = Settings(files={base or "readFile_0": "out", "/kept": "kept"})
    assert "outside" in call_tool(
        model, build_tool_agent("readFile", basePath=base), "read_file", {"file_path": path}, settings
    )


def test_unbound_directory_raises_flow_error(model):
    with pytest.raises(FlowError, match=r"writeFile_0.*\[files\]"):
        call_tool(model, build_tool_agent("writeFile", basePath="."), "write_file", {"file_path": "a", "text": "b"})
    assert not model.requests
