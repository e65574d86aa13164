"""Tests of the HTTP, code, file and built-in tool nodes."""

import base64
import hashlib
import hmac
import json

import pytest

from orchestrator import FlowError, RunError, check
from tests.support.fastgpt import FastGPTBuilder, create_custom_input, get_variable_ref

SPECIAL_CHARACTERS = 'say "hi"\n\\ {"a": 1} \'`${1}` & <b> é😀'


async def fetch_echo(builder, node, question=SPECIAL_CHARACTERS, **options):
    result = await builder.load().arun(question, **options)
    return next(step for step in result.steps if step.node == node.id).output["httpRawResponse"]


async def test_inserted_text_is_escaped_in_json_body(site):
    builder = FastGPTBuilder()
    body = '{"in": "<{{q}}>", out: {{q}}, "json": {{data}}, "gone": {{nothing}}, "blank": "{{nothing}}",}'
    node = builder.add_http(
        site.url,
        builder.start,
        body=body,
        q=create_custom_input(builder.question),
        data=create_custom_input('{"b": [1]}'),
    )
    sent = json.loads((await fetch_echo(builder, node))["body"])
    assert sent == {
        "in": f"<{SPECIAL_CHARACTERS}>",
        "out": SPECIAL_CHARACTERS,
        "json": {"b": [1]},
        "gone": None,
        "blank": "",
    }


async def test_inserted_text_is_percent_encoded_in_url(site):
    builder = FastGPTBuilder({"key": "base", "defaultValue": site.url})
    node = builder.add_http(
        f"{{{{base}}}}/find?q={builder.question}&n=1",
        builder.start,
        method="GET",
        body="{not sent",
        system_httpParams=[{"key": "p", "value": "{{url}}"}],
        system_httpHeader=[{"key": "X-Who", "value": "{{url}}"}],
        system_header_secret={"Bearer": {"value": "token"}},
        url=create_custom_input("mine"),
    )
    echo = await fetch_echo(builder, node, "a&admin=1#")
    assert echo["query"] == [["q", "a&admin=1#"], ["n", "1"], ["p", "mine"]]
    assert (echo["headers"]["x-who"], echo["headers"]["authorization"], echo["body"]) == ("mine", "Bearer [secret]", "")


@pytest.mark.parametrize(
    ("kind", "field", "expected"),
    [
        ("form-data", "form", {"q": "a<&"}),
        ("x-www-form-urlencoded", "body", "q=a%3C%26"),
        ("xml", "body", "<q>a&lt;&amp;</q>"),
        ("raw-text", "body", "<q>a<&</q>"),
        ("none", "body", ""),
    ],
)
async def test_non_json_body_is_encoded_by_content_type(site, kind, field, expected):
    builder = FastGPTBuilder()
    form = [{"key": "q", "value": str(builder.question)}]
    body = f"<q>{builder.question}</q>"
    node = builder.add_http(site.url, builder.start, body=body, system_httpContentType=kind, system_httpFormBody=form)
    assert (await fetch_echo(builder, node, "a<&"))[field] == expected


async def test_outputs_are_json_paths(site):
    builder = FastGPTBuilder()
    paths = ["query[0][1]", "$.method", "query[*][0]", "nowhere"]
    node = builder.add_http(f"{site.url}?a=1&b=2", builder.start, outputs=paths)
    builder.add_answer("|".join(str(node[path]) for path in paths), node)
    assert (await builder.load().arun()).text == '1|POST|["a","b"]|'


async def test_failed_request_follows_default_handle_in_legacy_export(site):
    builder = FastGPTBuilder()
    node = builder.add_http(f"{site.url}/missing", builder.start, id="call")
    builder.add_answer(node["error"], node)
    result = await builder.load().arun()
    assert "status 404" in result.text
    assert result.notices[0].startswith('"call" (call) failed, and the flow continued')


async def test_invalid_json_body_raises_run_error_in_legacy_export(site):
    builder = FastGPTBuilder()
    builder.add_http(site.url, builder.start, body="{oops")
    with pytest.raises(RunError, match="body is not JSON"):
        await builder.load().arun()
    assert not site.requested_paths


async def test_private_url_from_request_variable_is_rejected(site):
    builder = FastGPTBuilder()
    builder.add_http("{{url}}", builder.start, node={"catchError": False})
    with pytest.raises(RunError, match="allow_hosts"):
        await builder.load().arun(vars={"url": site.url})
    assert not site.requested_paths


def test_encrypted_header_is_reported_as_requirement():
    builder = FastGPTBuilder()
    builder.add_http(
        "https://example.com", builder.start, id="api", system_header_secret={"Bearer": {"secret": "cipher"}}
    )
    assert [need.name for need in check(builder.to_export()).needs] == ["FASTGPT_API_BEARER"]


def test_javascript_receives_inputs_and_helper_functions():
    builder = FastGPTBuilder()
    code = "async function main({q, i = 7}) { await delay(1); return {out: [strToBase64(q), i]} } // end"
    node = builder.add_code(
        code,
        builder.start,
        outputs=["out"],
        q=create_custom_input(builder.question),
        i=create_custom_input(get_variable_ref("unset")),
    )
    builder.add_answer(f"{node['out']} {node['system_rawResponse']}", node)
    assert builder.load().run("hi").text == '["aGk=",7] {"out":["aGk=",7]}'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("js", "const r = /'/; // it's\nconst main = () => ({out: [\"{{v}}\", '{{v}}', `{{v}}`, {{v}}, {{n}} + 1]})"),
        ("py", "def main():  # it's\n    return {'out': [\"{{v}}\", '{{v}}', '''{{v}}''', {{v}}, {{n}} + 1]}"),
    ],
)
def test_placeholder_in_code_is_inserted_as_data(language, code):
    builder = FastGPTBuilder()
    node = builder.add_code(code, builder.start, codeType=language, outputs=["out"], node={"catchError": False})
    builder.add_answer(node["out"], node)
    assert json.loads(builder.load().run(vars={"v": SPECIAL_CHARACTERS, "n": "2"}).text) == [
        *[SPECIAL_CHARACTERS] * 4,
        3,
    ]


def test_non_object_code_result_is_raw_response():
    builder = FastGPTBuilder()
    node = builder.add_code("const main = () => 1", builder.start, outputs=["out"], node={"catchError": False})
    builder.add_answer(f"{node['system_rawResponse']}|{node['out']}", node)
    result = builder.load().run()
    assert result.text == "1|"
    assert "not an object" in result.notices[0]


def test_missing_sandbox_module_is_reported_as_requirement():
    builder = FastGPTBuilder()
    node = builder.add_code("const _ = require('pg'); const main = () => ({})", builder.start, outputs=["out"])
    builder.add_answer(node["out"], node)
    with pytest.raises(FlowError, match="module pg is missing"):
        builder.load().run()
    assert "stand-in for code that needs pg" in builder.load(dry_run=True).run().text


async def test_files_are_read_from_uploads_and_urls(site):
    builder = FastGPTBuilder({"key": "fileUrlList", "defaultValue": [f"{site.url}/missing"]})
    node = builder.add_node("readFiles", builder.start, fileUrlList=[builder.start["userFiles"]])
    builder.add_answer(node["system_text"], node)
    data = "data:text/plain;base64," + base64.b64encode(b"First.").decode()
    uploads = [{"name": "a b.txt", "data": data}, {"type": "file:full", "name": "c.md", "data": "Second."}]
    result = await builder.load().arun(uploads=uploads)
    assert result.text.startswith("## a b.txt\nFirst.\n\n## c.md\nSecond.\n\n## missing\n")
    assert "could not read missing" in result.notices[0]


async def test_builtin_tools_require_no_binding(site):
    builder = FastGPTBuilder()
    total = builder.add_plugin_call("community-mathExprVal", builder.start, 数学表达式="2^10")
    page = builder.add_plugin_call("systemTool-fetchUrl", total, url=f"{site.url}/gbk")
    time = builder.add_http("getTime", page, body="{}", outputs=["time"])
    builder.add_answer(f"{total['result']} {page['result']} {time['time']}", time)
    assert check(builder.to_export()).needs == []
    assert (await builder.load().arun()).text.startswith("1024 你好 20")


def test_external_tool_requires_function_binding():
    builder = FastGPTBuilder()
    node = builder.add_plugin_call("systemTool-weather", builder.start, city=builder.question, outputs=["sky"])
    builder.add_answer(node["sky"], node)
    with pytest.raises(FlowError, match=r'\[tools\] "systemTool-weather"'):
        builder.load().run("Oslo")
    assert builder.load(tools={"weather": lambda city: {"sky": f"Rain in {city}"}}).run("Oslo").text == "Rain in Oslo"


async def test_variable_takes_precedence_in_url_and_input_in_body(site):
    builder = FastGPTBuilder({"key": "who", "defaultValue": "variable"})
    node = builder.add_http(
        f"{site.url}/?who={{{{who}}}}", builder.start, body='["{{who}}"]', who=create_custom_input("input")
    )
    echo = await fetch_echo(builder, node)
    assert (echo["query"], echo["body"]) == ([["who", "variable"]], '["input"]')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "expression", "expected"),
    [
        ("lodash", "m.chunk(m.sortBy([3, 1, 2]), 2)", [[1, 2], [3]]),
        ("lodash", "m.get(m.cloneDeep(m.groupBy(['a', 'bb'], 'length')), '2[0]')", "bb"),
        (
            "moment",
            "m.utc('2024-01-31').add(1, 'month').utcOffset(8).format('YYYY-MM-DD HH Z')",
            "2024-02-29 08 +08:00",
        ),
        ("moment", "m('2024-01-02').isBetween('2024-01-01', '2024-01-02', 'day', '(]')", True),
        ("dayjs", "(d => [d.add(2, 'day').diff(d, 'day'), d.format('D/M')])(m('2024-03-01'))", [2, "1/3"]),
        ("dayjs", "[m.unix(86400), m('no date').isValid(), m(5) - m(m(2))]", ["1970-01-02T00:00:00.000Z", False, 3]),
        ("crypto-js", "`${m.MD5('é')}`", hashlib.md5("é".encode()).hexdigest()),
        ("crypto-js", "m.HmacSHA256('a', 'k').toString(m.enc.Hex)", hmac.digest(b"k", b"a", "sha256").hex()),
        ("crypto-js", "m.enc.Base64.stringify(m.enc.Utf8.parse('é'))", "w6k="),
    ],
)
def test_javascript_can_require_fastgpt_modules(module, expression, expected):
    builder = FastGPTBuilder()
    builder.add_code(f"const m = require('{module}'); const main = () => ({{out: {expression}}})", builder.start)
    assert builder.load().run().steps[-1].output == {"system_rawResponse": {"out": expected}}


def test_raw_response_of_a_tool_is_its_whole_result():
    builder = FastGPTBuilder()
    node = builder.add_plugin_call("systemTool-weather", builder.start, outputs=["system_rawResponse"])
    builder.add_answer(node["system_rawResponse"], node)
    assert json.loads(builder.load(tools={"weather": lambda: {"sky": "rain"}}).run("Oslo").text) == {"sky": "rain"}
