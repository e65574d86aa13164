"""A recording works with a YAML flow, whichever format it was recorded from."""

from pathlib import Path

from tests.support.flowise import build_chat


def test_recording_of_export_replays_with_its_yaml(cli, save_flow, model):
    model.set_rules({"text": "Noted."})
    assert cli("run", save_flow(build_chat(), "talk.json"), "Hi", "--record", "recorded.yaml").status == 0
    cli("convert", "talk.json")
    Path("talk.json").unlink()
    recording = Path("recorded.yaml")
    recording.write_text(recording.read_text().replace("talk.json", "talk.yaml"))
    model.set_rules()
    assert (cli("replay", recording.name).status, list(model.requests)) == (0, [])
