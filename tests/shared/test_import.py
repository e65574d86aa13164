"""Import users' real exports and, if FLOWISE_DIR names a Flowise installation, the data that it stores."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from orchestrator import check
from orchestrator.compilers.readers.flowise import list_flow_records
from orchestrator.importing.importer import import_flowise
from tests.shared.fill_flowise import MODEL_KEY, SHOP_TOKEN, TOOL_TOKEN
from tests.support.flowise import get_request_text
from tests.support.server import serve_flows

PROJECT = Path(__file__).parents[2]
OUTPUT_DIRECTORY = Path("moved")


@pytest.mark.slow
def test_import_preserves_validity_of_every_user_export(shared):
    paths = [path for path in (shared / "flows/flowise-users").glob("*.json") if not path.name.startswith("tool-")]
    assert paths
    for path in paths:
        output_directory, exported = Path(path.stem), list_flow_records(json.loads(path.read_bytes()))
        flows = import_flowise([path], output_directory).flows
        assert len(flows) == len(exported), path.name
        for flow, record in zip(flows, exported, strict=True):
            assert (
                check(output_directory / flow.file, settings=output_directory / "orchestrator.toml").ok
                == check(record).ok
            ), path.name
        assert not any(flow.turns_added for flow in import_flowise([path], output_directory).flows)


@pytest.fixture
def flowise_data(shared, tmp_path):
    if "FLOWISE_DIR" not in os.environ:
        pytest.skip("FLOWISE_DIR does not name an installed Flowise")
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    subprocess.run(
        [*isolated, sys.executable, "-m", "tests.shared.fill_flowise", shared, tmp_path / "data"],
        cwd=PROJECT,
        check=True,
    )
    return tmp_path / "data"


@pytest.mark.slow
def test_imported_installation_continues_its_sessions(flowise_data, model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    manifest, stored = (
        json.loads((flowise_data / "manifest.json").read_text()),
        (flowise_data / "database.sqlite").read_bytes(),
    )
    outcome = import_flowise([flowise_data], OUTPUT_DIRECTORY)
    assert [flow.ready for flow in outcome.flows] == [True] * 7
    assert sum(flow.turns_added for flow in outcome.flows) == 10
    assert any("The variable HOME" in note for note in outcome.notes)
    for secret in (MODEL_KEY, SHOP_TOKEN, TOOL_TOKEN, manifest["key"]):
        file_names = [
            path.name for path in OUTPUT_DIRECTORY.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
        ]
        assert file_names == ["secrets.env"]

    with (OUTPUT_DIRECTORY / "orchestrator.toml").open("a") as settings:  # Flowise's model was in its own namespace.
        settings.write(f'[hosts]\n"{urlsplit(manifest["model"]).netloc}" = "{urlsplit(model.url).netloc}"\n')
    assert not any(flow.turns_added for flow in import_flowise([flowise_data], OUTPUT_DIRECTORY).flows)
    assert (flowise_data / "database.sqlite").read_bytes() == stored

    with serve_flows(OUTPUT_DIRECTORY, settings=OUTPUT_DIRECTORY / "orchestrator.toml", db=None) as server:

        def collect_prompts(name, *rules, key=manifest["key"], **body):
            model.set_rules(*rules)
            server.post_prediction(
                manifest["ids"][name], "Their names?", key=key, chatId=f"{name}-1", **body
            ).raise_for_status()
            assert {headers["authorization"] for headers in model.headers} == {f"Bearer {MODEL_KEY}"}
            return "\n".join(map(get_request_text, model.requests))

        assert server.post_prediction(manifest["ids"]["chat"]).status_code == 401
        prompts = {name: collect_prompts(name) for name in ("chat", "agent", "team", "pipeline", "v2")}
        for name, prompt in prompts.items():
            assert all(words in prompt for words in ("My cat is Mons", "Noted: Mons.", "Noted: Rex.")), name
        assert "Shop=The Corner Shop" in prompts["chat"]
        assert 'mood=My dog is Rex notes=["seed","Noted: Mons.","Noted: Rex."]' in prompts["pipeline"]
        assert "last=My dog is Rex" in prompts["v2"]

        overridden = collect_prompts(
            "chat", overrideConfig={"vars": {"shop": "Kiosk"}, "systemMessagePrompt": "Not permitted"}
        )
        assert "Shop=Kiosk" in overridden and "Not permitted" not in overridden
        counted = collect_prompts("agent", {"times": 1, "calls": [{"name": "stock", "args": {}}]}, key=None)
        assert f"{len(TOOL_TOKEN)} {len(SHOP_TOKEN)} in The Corner Shop" in counted and "Mons" in counted
        assert "Ferries leave at nine." in collect_prompts("upload")
        assert "Oddvar" in collect_prompts("store")
        assert (
            server.get(f"/api/v1/public-chatbotConfig/{manifest['ids']['chat']}").json()["welcomeMessage"]
            == "Welcome in."
        )
