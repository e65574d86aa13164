from pathlib import Path

import pytest


@pytest.mark.slow
def test_replay_reports_changes_until_recording_is_updated(cli, approval_model, monkeypatch):
    paused = cli("run", "approval.json", "Pay", "--record", "pay.yaml")
    assert cli(*paused.suggested_command).stdout == "Paid 42.\n"
    with monkeypatch.context() as patch:
        patch.delenv("OPENAI_API_KEY")
        unchanged = cli("replay", "pay.yaml")
        assert (unchanged.status, unchanged.stdout) == (0, "same    pay.yaml (2 turns)\n")
        Path("approval.json").write_text(Path("approval.json").read_text().replace("[Payer]", "[Teller]"))
        changed = cli("replay", "pay.yaml")
    assert changed.status == 1
    assert "- - system: '[Payer]'\n+ - system: '[Teller]'" in changed.stdout
    approval_model.set_rules(
        {"when": "[ask]", "text": "May I?"}, {"times": 1, "calls": [{"name": "calculator", "args": {"input": "1"}}]}
    )
    assert cli("replay", "pay.yaml", "--update").status == 0
    assert cli("replay", "pay.yaml").status == 0


def test_chat_command_records_its_turns(cli, model):
    assert cli("chat", "chat.json", "--record", "chat.yaml", stdin="Hi\nMore\n").status == 0
    assert cli("replay", "chat.yaml").stdout == "same    chat.yaml (2 turns)\n"


@pytest.mark.slow
def test_invalid_record_option_is_rejected_before_any_model_call(cli, model):
    cli("run", "chat.json", "Hi", "--session", "ada")
    cli("run", "chat.json", "Hi", "--record", "chat.yaml")
    for arguments, message in (
        (["chat.json", "--session", "ada", "--record", "new.yaml"], "earlier turns"),
        (["team.json", "--record", "chat.yaml"], "a recording of chat.json"),
        (["chat.json", "--record", "lost/new.yaml"], "directory lost does not exist"),
        (["chat.json", "--record", "new.yaml", "--dry-run"], "dry run"),
    ):
        result = cli("run", *arguments, stdin="Hi")
        assert result.status == 2
        assert message in result.stderr
    assert len(model.requests) == 2
