import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.flowise import build_chat, build_team

SPECIAL_LABEL = '<b>A"] --> x &amp; \\N `#1; 你好</b>'


def parse_edges(mermaid):
    labels = dict(re.findall(r'(n\d+)\(\[?"(.*)"', mermaid))
    return {
        (labels[source], labels[target]) for source, target in re.findall(r"(n\d+) -.* (n\d+)$", mermaid, re.MULTILINE)
    }


@pytest.mark.slow
def test_team_diagram_shows_compiled_graph(cli):
    worker_edges = {pair for worker in ("Scout", "Writer") for pair in [("Boss", worker), (worker, "Boss")]}
    assert parse_edges(cli("draw", "team.json").stdout) == {("start", "Boss"), ("Boss", "end"), *worker_edges}


def test_chain_diagram_shows_canvas(cli):
    assert parse_edges(cli("draw", "chat.json").stdout) == {("chatOpenAI", "Chat"), ("bufferMemory", "Chat")}


def test_mermaid_labels_are_escaped(cli, save_flow):
    [label] = [
        label for _, label in parse_edges(cli("draw", save_flow(build_team(SPECIAL_LABEL))).stdout) if "你好" in label
    ]
    assert not set(label) & set('"<>&`\\')
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == SPECIAL_LABEL


@pytest.mark.slow
@pytest.mark.parametrize("label", [SPECIAL_LABEL, "ends in \\", "it's -- 100%"])
def test_svg_labels_are_escaped(cli, save_flow, label):
    pytest.importorskip("pygraphviz")
    assert cli("draw", save_flow(build_chat(label=label)), "-o", "chat.svg").status == 0
    texts = ElementTree.fromstring(Path("chat.svg").read_bytes()).iter("{http://www.w3.org/2000/svg}text")
    assert label in [text.text for text in texts]
