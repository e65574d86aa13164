import json
from pathlib import Path

import pytest
from aiohttp import web

from orchestrator.engine import sync
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_routing_rules, get_request_text


def test_piped_stdout_contains_only_the_answer(cli, model):
    model.set_rules(
        *build_routing_rules("scout", "writer"), {"when": "[Writer]", "text": "[bold]Done[/] :smile:\t" + "long " * 50}
    )
    result = cli("run", "team.json", "Go")
    assert (result.status, result.stdout, result.stderr) == (0, "[bold]Done[/] :smile:\t" + "long " * 50 + "\n", "")
    assert not Path("orchestrator.db").exists()


@pytest.mark.parametrize("arguments", [(), ("-",)])
def test_question_is_read_from_stdin(cli, model, arguments):
    cli("run", "chat.json", *arguments, stdin="\ufeff你好\nagain\r\n")
    assert model.requests[0]["messages"][-1]["content"] == "你好\nagain"


def test_json_response_contains_a_reusable_session_id(cli, model):
    first = cli("run", "chat.json", "I am Ada", "--json").json
    request = json.dumps({"question": "Who am I?", "chatId": first["chatId"]})
    second = cli("run", "chat.json", "--request", "-", "--json", stdin=request).json
    assert (second["question"], second["sessionId"]) == ("Who am I?", first["sessionId"])
    assert "I am Ada" in get_request_text(model.requests[1])


def test_variables_and_uploads_are_passed_to_flow(cli, model, save_flow):
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_llm("Reader", systemMessagePrompt="Tone: {tone}", promptValues={"tone": "$vars.tone"}))
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"]["allowImageUploads"] = True
    Path("notes.md").write_text("Buy milk")
    Path("dot.png").write_bytes(b"PNG")
    cli("run", save_flow(canvas), "Read", "--var", "tone=a=b", "--upload", "notes.md", "--upload", "dot.png")
    for text in ("Tone: a=b", "Buy milk", "data:image/png;base64,UE5H"):
        assert text in get_request_text(model.requests[0])


@pytest.mark.slow
def test_dry_run_lists_stubs_and_uses_separate_database(cli):
    result = cli("run", "chat.json", "Hi", "--dry-run", "--session", "ada")
    assert (result.status, "Dry run" in result.stdout, "note: Stand-in for the model" in result.stderr) == (
        0,
        True,
        True,
    )
    cli("run", "chat.json", "Again", "--dry-run", "--session", "ada")
    assert [entry["turns"] for entry in cli("sessions", "--dry-runs", "--json").json] == [2]
    assert cli("sessions", "--json").json == []


@pytest.mark.slow
def test_pause_prints_resume_command(cli, approval_model):
    paused = cli("run", "approval.json", "Pay", "--db", "my data.db")
    assert (paused.status, paused.stdout) == (0, "May I?\n")
    assert "6*7" in paused.stderr
    assert cli(*paused.suggested_command).stdout == "Paid 42.\n"
    assert cli(*paused.suggested_command).status == 2


@pytest.mark.slow
def test_dry_run_pause_can_be_resumed(cli):
    paused = cli("run", "approval.json", "Pay", "--dry-run")
    assert cli(*paused.suggested_command, "--json").json["agentReasoning"][0]["usedTools"][0]["tool"] == "calculator"


@pytest.mark.slow
def test_step_option_pauses_after_each_layer(cli):
    answers = [
        {"nodeId": name, "name": name, "flowNodeType": "answerNode", "inputs": [{"key": "text", "value": name}]}
        for name in ("One", "Two")
    ]
    edges = [
        {"source": a, "target": b, "sourceHandle": f"{a}-source-right", "targetHandle": f"{b}-target-left"}
        for a, b in [("Start", "One"), ("One", "Two")]
    ]
    start = {"nodeId": "Start", "name": "Start", "flowNodeType": "workflowStart", "inputs": []}
    Path("steps.json").write_text(json.dumps({"nodes": [start, *answers], "edges": edges}))
    first = cli("run", "steps.json", "Hi", "--step")
    assert (first.stdout, "Start → One  active" in first.stderr) == ("Next: One\n", True)
    second = cli(*first.suggested_command)
    assert "One → Two  active" in second.stderr
    last = cli(*second.suggested_command)
    assert (last.status, last.stdout.strip(), last.stderr) == (0, "Two", "")


@pytest.mark.slow
def test_failed_run_prints_completed_steps_and_resumes_after_them(cli, model):
    model.set_rules(
        *build_routing_rules("scout", "writer"),
        {"when": "[Writer]", "times": 1, "status": 400},
        {"when": "[Writer]", "text": "Written."},
        {"when": "[Scout]", "text": "Found it."},
    )
    result = cli("run", "team.json", "Go", "--session", "ada")
    assert (result.status, result.stdout) == (1, "")
    assert result.stderr.index("Found it.") < result.stderr.index('error: "Writer"')
    assert cli(*result.suggested_command).stdout == "Written.\n"
    assert sum("[Scout]" in get_request_text(request) for request in model.requests) == 1


def test_json_error_includes_partial_reasoning(cli, model):
    model.set_rules(*build_routing_rules("scout"), {"status": 400})
    result = cli("run", "team.json", "Go", "--json")
    assert (result.status, result.json["success"], result.stderr) == (1, False, "")
    assert [entry["agentName"] for entry in result.json["agentReasoning"]] == ["Boss", "Scout"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ("run", "", "Missing argument"),
        ("run chat.json Hi --sesion a", "", "No such option"),
        ("fly", "", "No such command"),
        ("run absent.json Hi", "", "absent.json cannot be read"),
        ("run chat.json Hi", "", "OPENAI_API_KEY"),
        ("run chat.json Hi --var tone", "", "NAME=VALUE"),
        ("run chat.json Hi --upload absent.txt", "", "absent.txt cannot be read"),
        ("run chat.json Hi --settings absent.toml", "", "absent.toml cannot be read"),
        ("run chat.json Hi --audio absent/a.mp3", "", "directory absent does not exist"),
        ("run chat.json Hi --step", "", "requires a workflow"),
        ("run chat.json Hi --request -", "{}", "both"),
        ("run chat.json --request -", "{", "not JSON"),
        ("run chat.json --request -", "[]", "not a JSON object"),
        ("run chat.json --request -", '{"history": 3}', "history"),
        ("run chat.json", b"\xff\xfe", "UTF-8"),
        ("resume chat.json --session ada --dry-run", "", "not waiting"),
    ],
)
def test_invalid_arguments_exit_with_2(cli, arguments, stdin, cause):
    text_result = cli(*arguments.split(), stdin=stdin)
    assert (text_result.status, text_result.stdout, cause in text_result.stderr) == (2, "", True)
    json_result = cli(*arguments.split(), "--json", stdin=stdin)
    assert (json_result.status, list(json_result.json), json_result.json["success"]) == (
        2,
        ["success", "message"],
        False,
    )
    assert cause in json_result.json["message"]


def test_unexpected_exception_prints_message_without_traceback(cli, monkeypatch):
    monkeypatch.setattr(json, "loads", lambda _: 1 / 0)
    result = cli("run", "chat.json", "--request", "-", "--dry-run")
    assert (result.status, "ZeroDivisionError" in result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_json_output_escapes_control_codes(cli, model):
    model.set_rules({"text": "a\x1b[2Jb\x9b2J"})
    result = cli("run", "chat.json", "Hi", "--json")
    assert (result.stdout.strip().isprintable(), result.json["text"]) == (True, "a\x1b[2Jb\x9b2J")


@pytest.mark.slow
def test_audio_option_writes_synthesized_speech(cli, save_flow, monkeypatch):
    async def handle_speech(request):
        return web.Response(body=b"MP3:" + (await request.json())["input"].encode())

    async def start_server():
        app = web.Application()
        app.router.add_post("/audio/speech", handle_speech)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    runner = sync.run_sync(start_server())
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{runner.addresses[0][1]}")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-scripted-0123456789")
    canvas = FlowiseBuilder()
    canvas.add_node("customFunction", javascriptFunction="return 'Hello'", output="EndingNode")
    result = cli("run", save_flow(canvas), "Hi", "--audio", "hello.mp3")
    sync.run_sync(runner.cleanup())
    assert (result.stdout, Path("hello.mp3").read_bytes()) == ("Hello\n", b"MP3:Hello")


@pytest.mark.parametrize("command", ["run chat.json", "run chat.json --request -", "resume chat.json - -s ada"])
def test_stdin_above_upload_limit_is_rejected(cli, model, monkeypatch, command):
    monkeypatch.setenv("ORCHESTRATOR_LIMITS__UPLOAD_MB", "0.001")
    result = cli(*command.split(), stdin=json.dumps({"question": "x" * 3000}))
    assert (result.status, model.requests) == (2, [])
    assert "`upload_mb`" in result.stderr


def test_missing_api_key_suggests_dry_run(cli):
    assert "add --dry-run" in cli("run", "chat.json", "Hi").stderr
