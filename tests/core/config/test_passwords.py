import json
from pathlib import Path

import pytest

from orchestrator import RunError, load
from tests.support.fastgpt import FastGPTBuilder, create_custom_input, get_variable_ref

TOKEN, PIN = "tok-en", 'p"in€'


def build_login_export():
    """Build a flow that reads a password variable and a password field after two pauses."""
    builder = FastGPTBuilder({"key": "token", "type": "password"})
    form = builder.add_form("Log in", [{"key": "pin", "type": "password"}], builder.start)
    copied = builder.add_text(
        f"{get_variable_ref('token')} {form['pin']}",
        builder.add_user_select("Sure?", ["Yes"], form).select_handle("Yes"),
    )
    check = f"const main = ({{both}}) => ({{both, right: both === {json.dumps(f'{TOKEN} {PIN}')}}})"
    checked = builder.add_code(check, copied, both=create_custom_input(copied["system_text"]), outputs=["right"])
    builder.add_answer(str(checked["right"]), checked)
    return builder.to_export()


def run_turn(message, **options):
    """Run one turn on a newly loaded flow, and assert that no event or database file contains a password."""
    *events, done = load(build_login_export(), id="login", db="memory.db").stream(message, session="s", **options)
    observed = repr([*events, done]).encode() + b"".join(path.read_bytes() for path in Path().glob("memory.db*"))
    assert [part for part in (TOKEN, "in€", "in\\u20ac", "in\\\\u20ac") if part.encode() in observed] == []
    return done.result.text


@pytest.mark.slow
def test_passwords_persist_across_pauses_without_plaintext_exposure():
    for first in ({"vars": {"token": TOKEN}}, {}):
        assert [run_turn("Hi", **first), run_turn(json.dumps({"pin": PIN})), run_turn("Yes")] == [
            "Log in",
            "Sure?",
            "true",
        ]


def test_password_can_be_passed_on_resume():
    answers = [run_turn("Hi"), run_turn(json.dumps({"pin": PIN}), vars={"token": TOKEN}), run_turn("Yes")]
    assert answers == ["Log in", "Sure?", "true"]


def test_wrong_secret_key_raises_run_error(monkeypatch):
    run_turn("Hi", vars={"token": TOKEN})
    monkeypatch.setenv("ORCHESTRATOR_SECRET_KEY", "another")
    with pytest.raises(RunError, match="ORCHESTRATOR_SECRET_KEY"):
        run_turn("{}")


def test_generated_key_file_is_readable_only_by_owner(monkeypatch, tmp_path):
    monkeypatch.delenv("ORCHESTRATOR_SECRET_KEY")
    monkeypatch.setattr("platformdirs.user_config_path", lambda *_, **__: tmp_path)
    run_turn("Hi", vars={"token": TOKEN})
    assert run_turn("{}") == "Sure?"
    assert (tmp_path / "secret.key").stat().st_mode & 0o077 == 0


def test_error_message_masks_password():
    builder = FastGPTBuilder({"key": "token", "type": "password"})
    builder.add_code("function main() { throw new Error('bad {{token}}') }", builder.start, node={"catchError": False})
    with pytest.raises(RunError, match=r"bad \[secret\]"):
        builder.load().run(vars={"token": TOKEN})
