import base64
import json

import pytest
from aiohttp import test_utils, web

from orchestrator import FlowError, RunError, Settings, check, load
from tests.support.flowise import FlowiseBuilder, build_chat
from tests.support.scripted_model import ScriptedModel

KEY = "sk-scripted-0123456789"


def build_chat_export(**model_inputs):
    canvas = FlowiseBuilder()
    canvas.add_node("conversationChain", model=canvas.add_model(**model_inputs))
    return canvas.to_export()


def build_function_export(expression):
    canvas = FlowiseBuilder()
    canvas.add_node("customFunction", javascriptFunction=expression, output="EndingNode")
    return canvas.to_export()


@pytest.fixture
def external_server():
    with ScriptedModel() as server:
        yield server


@pytest.mark.slow
def test_flow_base_url_receives_only_key_bound_to_its_origin(model, external_server, monkeypatch):
    monkeypatch.setenv("THEIRS", "their-key")
    export = build_chat_export(basepath=external_server.url)
    for credentials in ({}, {"chatOpenAI_0": "THEIRS", "OPENAI_API_KEY": "THEIRS"}, {external_server.url: "THEIRS"}):
        load(export, settings=Settings(credentials=credentials)).run("hi")
    load(build_chat_export(), settings=Settings(allow_hosts=["127.0.0.1"])).run(
        "hi", overrides={"basepath": external_server.url}
    )
    sent = [headers["authorization"].removeprefix("Bearer ") for headers in external_server.headers]
    assert sent == ["none", "none", "their-key", "none"]


@pytest.mark.parametrize(
    "template", ['{"basepath": "%s"}', '{"basePath": {"chatOpenAI_0": "%s"}}', '{"config": {"baseUrl": "%s"}}']
)
def test_override_cannot_target_private_address(model, external_server, template):
    with pytest.raises(RunError, match="allow_hosts"):
        load(build_chat_export()).run("hi", overrides=json.loads(template % external_server.url))
    assert not external_server.requests


def test_key_is_bound_to_node_and_read_from_secrets_file(model, tmp_path):
    (tmp_path / "secrets.env").write_text("WORK_KEY=work-key\n")
    load(
        build_chat_export(), settings=Settings(secrets_file="secrets.env", credentials={"chatOpenAI_0": "WORK_KEY"})
    ).run("hi")
    load(build_chat_export()).run("hi")
    assert [headers["authorization"] for headers in model.headers] == ["Bearer work-key", f"Bearer {KEY}"]


def test_secret_is_masked_in_error(monkeypatch):
    monkeypatch.setenv("TOKEN", "a-very-secret-token")
    flow = load(
        build_function_export("throw new Error('bad ' + $vars.token)"),
        settings=Settings(variables={"token": {"env": "TOKEN"}}),
    )
    with pytest.raises(RunError, match=r"bad \[secret\]") as raised:
        flow.run("hi")
    assert "a-very-secret-token" not in repr(raised.value) + repr(raised.value.result)


def test_settings_replace_models_and_hosts(model, external_server):
    port = external_server.url.split(":")[2]
    settings = Settings(models={"gpt-3.5-turbo": "newer"}, hosts={"host.docker.internal": "127.0.0.1"})
    export = build_chat_export(modelName="gpt-3.5-turbo", basepath=f"http://host.docker.internal:{port}")
    load(export, settings=settings).run("hi")
    load(export, model="openai:chosen:latest").run("hi")
    assert (external_server.requests[0]["model"], model.requests[0]["model"]) == ("newer", "chosen:latest")
    with pytest.raises(FlowError, match="PROVIDER:NAME"):
        load(export, model="gpt-4o")


def test_settings_file_is_read_from_working_directory_and_flow_table_overrides_it(tmp_path):
    (tmp_path / "flows").mkdir()
    for name in ("a", "b"):
        (tmp_path / f"flows/{name}.json").write_text(
            json.dumps(build_function_export("return [$vars.x, $vars.y].join()"))
        )
    text = '[variables]\r\nx = "ø"\r\ny = 1\r\n[flow.b.variables]\r\ny = 2\r\n'
    (tmp_path / "flows/orchestrator.toml").write_bytes(text.encode("utf-8-sig"))
    assert load("flows/a.json").run().text == ","
    (tmp_path / "flows/orchestrator.toml").rename(tmp_path / "orchestrator.toml")
    assert [load(f"flows/{name}.json").run().text for name in "ab"] == ["ø,1", "ø,2"]
    assert load("flows/b.json").run(vars={"x": "mine"}).text == "mine,2"


def test_environment_overrides_settings_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_VARIABLES__X", "outer")
    export = build_function_export("return [$vars.x, $vars.y].join()")
    assert load(export).run().text == "outer,"
    (tmp_path / "orchestrator.toml").write_text('[variables]\nx = "inner"\ny = "kept"')
    assert load(export).run().text == "outer,kept"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alow_hosts = []", "alow_hosts is not known"),
        ("[limits]\nsteps = 0", "limits.steps is invalid"),
        ("[flow.a]\nlimits = { step = 1 }", "limits.step is not known"),
        ("steps = ", "not TOML"),
    ],
)
def test_invalid_settings_report_the_key(tmp_path, text, cause):
    (tmp_path / "orchestrator.toml").write_text(text)
    assert cause in str(check(build_chat().to_export()).problems[0])


async def test_audio_upload_is_transcribed_and_answer_is_synthesized(monkeypatch):
    async def transcribe_audio(request):
        return web.json_response({"text": (await request.post())["file"].file.read().decode()})

    async def synthesize_speech(request):
        return web.Response(body=(await request.json())["input"].upper().encode())

    app = web.Application()
    app.add_routes([web.post("/audio/transcriptions", transcribe_audio), web.post("/audio/speech", synthesize_speech)])
    async with test_utils.TestServer(app) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", str(server.make_url("")))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        flow = load(build_function_export("return 'heard ' + $input"), settings=Settings(speech={"from_text": "tts-1"}))
        data = "data:audio/webm;codecs=opus;base64," + base64.b64encode(b"my words").decode()
        result = await flow.arun(uploads=[{"type": "audio", "mime": "audio/webm", "data": data}])
    assert (result.text, result.audio) == ("heard my words", b"HEARD MY WORDS")
