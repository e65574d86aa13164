"""Tests the globals and modules of the JavaScript sandbox.

Values that Node.js also produces were checked against it.
"""

import base64
import hashlib
import hmac
import uuid
from urllib.parse import quote

import pytest

from orchestrator.core.types.errors import RunError

pytestmark = pytest.mark.slow

FIXED_DATE = "new Date('2024-01-05T15:04:05Z')"
SHANGHAI = "timeZone: 'Asia/Shanghai'"
EXPRESSIONS = {
    "Buffer.from('héllo').toString('base64')": "aMOpbGxv",
    "Buffer.from('aMOp\\nbGxv', 'base64').toString()": "héllo",
    "Buffer.concat([Buffer.from('ff', 'hex'), Buffer.alloc(2, 1)]).slice(0, 2).toString('hex')": "ff01",
    "[btoa('é'), new TextDecoder().decode(new TextEncoder().encode('a\\0é'))]": ["6Q==", "a\0é"],
    "new TextDecoder('gbk').decode(Uint8Array.of(0xc4, 0xe3))": "你",
    "(u => (u.searchParams.set('q', 'a b&'), u.href))(new URL('../b?z=1', 'HTTP://A.b:80/a/c'))": (
        "http://a.b/b?z=1&q=a+b%26"
    ),
    "require('url').parse('http://a.b/c?d=1', true).query": {"d": "1"},
    "require('querystring').parse('a=1&a=2&b=x+%C3%A9')": {"a": ["1", "2"], "b": "x é"},
    "require('querystring').stringify({a: [1, 'x y'], b: null})": "a=1&a=x%20y&b=",
    "require('qs').stringify({a: {b: [1, 2]}}, {encode: false})": "a[b][0]=1&a[b][1]=2",
    "require('qs').parse('a[b][]=1&a[b][]=2&c=3&__proto__[x]=1')": {"a": {"b": ["1", "2"]}, "c": "3"},
    "require('crypto').createHash('md5').update('a').update('é').digest('hex')": hashlib.md5("aé".encode()).hexdigest(),
    "require('crypto').randomBytes(5).length": 5,
    "(a => structuredClone(a).b !== a.b && structuredClone(a))({b: [1]})": {"b": [1]},
    "[countToken('hello'), strToBase64('é', 'data:')]": [2, "data:w6k="],
    f"{FIXED_DATE}.toLocaleString(undefined, {{{SHANGHAI}}})": "1/5/2024, 11:04:05 PM",
    f"{FIXED_DATE}.toLocaleString('zh-CN', {{{SHANGHAI}}})": "2024/1/5 23:04:05",
    f"{FIXED_DATE}.toLocaleDateString('en-CA', {{{SHANGHAI}}})": "2024-01-05",
    f"{FIXED_DATE}.toLocaleDateString('de', {{weekday: 'long', month: 'long', day: 'numeric', {SHANGHAI}}})": (
        "Freitag, 5. Januar"
    ),
    f"{FIXED_DATE}.toLocaleTimeString('en-US', {{hour: '2-digit', minute: '2-digit', timeZone: 'utc'}})": "03:04 PM",
    f"new Intl.DateTimeFormat('en', {{hour: 'numeric', hour12: false, {SHANGHAI}}}).formatToParts({FIXED_DATE})": [
        {"type": "hour", "value": "23"}
    ],
    "(1234567.8915).toLocaleString()": "1,234,567.892",
    "new Intl.NumberFormat('pt-BR', {style: 'currency', currency: 'BRL'}).format(1234.5)": "R$\xa01.234,50",
    "['b', 'A', 'é', 'a', 'f'].sort((a, b) => a.localeCompare(b))": ["a", "A", "b", "é", "f"],
    "'a10'.localeCompare('a9', 'en', {numeric: true})": 1,
}


@pytest.mark.parametrize(("expression", "expected"), EXPRESSIONS.items())
async def test_expression_matches_nodejs(run_js, expression, expected):
    assert await run_js(f"return {expression}") == expected


async def test_unsupported_locale_option_raises_run_error(run_js):
    with pytest.raises(RunError, match="signDisplay"):
        await run_js("return (1).toLocaleString('en', {signDisplay: 'always'})")


async def test_uuids_are_random_and_hmac_signature_is_valid(run_js):
    first, second, signed = await run_js(
        "return [require('uuid').v4(), crypto.randomUUID(), createHmac('sha256', 'k')]"
    )
    assert first != second
    assert uuid.UUID(first).version == 4
    digest = hmac.digest(b"k", f"{signed['timestamp']}\nk".encode(), "sha256")
    assert signed["sign"] == quote(base64.b64encode(digest), safe="")


async def test_timers_fire_in_order(run_js):
    body = """
        const seen = []
        setTimeout(() => seen.push('late'), 200)
        clearTimeout(setTimeout(() => seen.push('never')))
        const id = setInterval((word) => seen.push(word) > 1 && clearInterval(id), 1, 'tick')
        await delay(201)
        return seen"""
    assert await run_js(body) == ["tick", "tick", "late"]


async def test_messages_are_serialized_with_roles(run_js):
    body = """
        const { AIMessage, HumanMessage, SystemMessage, ToolMessage } = require('@langchain/core/messages')
        return [new SystemMessage('s'), new HumanMessage('h'), new AIMessage({content: 'a', name: 'Ada'}),
                new ToolMessage('t', 'call-1')]"""
    assert await run_js(body) == [
        {"role": "system", "content": "s"},
        {"role": "user", "content": "h"},
        {"role": "assistant", "content": "a", "name": "Ada"},
        {"role": "tool", "content": "t", "tool_call_id": "call-1"},
    ]


async def test_fetch_sends_request_and_exposes_response(run_js, site):
    body = """
        const fetch = require('node-fetch')
        const sent = await fetch($url, {method: 'PUT', headers: {'X-A': 1}, body: 'é'})
        const echo = await sent.json()
        const bytes = new Uint8Array(await (await fetch(`${$url}/bytes`)).arrayBuffer())
        const missing = await fetch(`${$url}/missing`)
        return [echo.method, echo.headers['x-a'], echo.body, sent.headers.get('Set-Cookie'), bytes[255],
                missing.ok, missing.status, missing.statusText]"""
    assert await run_js(body, {"$url": site.url}) == ["PUT", "1", "é", "who=ada", 255, False, 404, "Not Found"]


async def test_fetch_encodes_multipart_and_urlencoded_forms(run_js, site):
    body = """
        const form = new (require('form-data'))()
        form.append('n', 1)
        form.append('a', Buffer.from('x'), {filename: 'a.txt', contentType: 'text/plain'})
        form.append('b', new Blob(['y'], {type: 'text/csv'}), 'b.csv')
        const post = async (options) => (await fetch($url, {method: 'POST', ...options})).json()
        return [(await post({body: form, headers: form.getHeaders()})).form,
                (await post({body: new URLSearchParams({q: 'a b'})})).body]"""
    form = {"n": "1", "a": ["a.txt", "text/plain", "x"], "b": ["b.csv", "text/csv", "y"]}
    assert await run_js(body, {"$url": site.url}) == [form, "q=a+b"]


async def test_axios_applies_config_and_resolves_error_status(run_js, site):
    body = """
        const api = require('axios').create({baseURL: $url, headers: {'X-A': 'a'}})
        const { data } = await api.post('/', {n: 1}, {params: {q: 'x y'}, auth: {username: 'u', password: 'p'}})
        const missing = await api.get('missing')
        return [data.body, data.query, data.headers['x-a'], data.headers.authorization, missing.status]"""
    assert await run_js(body, {"$url": site.url}) == ['{"n":1}', [["q", "x y"]], "a", "Basic dTpw", 404]


async def test_system_helper_returns_body_as_text(run_js, site):
    body = "return JSON.parse((await SystemHelper.httpRequest($url, {method: 'POST', body: {a: 1}})).data).body"
    assert await run_js(body, {"$url": site.url}) == '{"a":1}'


@pytest.mark.parametrize("call", ["fetch", "require('axios').get", "SystemHelper.httpRequest"])
async def test_request_to_private_address_is_rejected(run_js, site, call):
    with pytest.raises(RunError, match=r"at line 2: .*allow_hosts"):
        await run_js(f"\nawait {call}($url)", {"$url": site.url}, allow=())
    assert site.requested_paths == []


async def test_abort_signal_cancels_request(run_js, site):
    body = "return fetch(`${$url}/slow`, {signal: AbortSignal.timeout(20)}).catch((error) => error.name)"
    assert await run_js(body, {"$url": site.url}) == "TimeoutError"


async def test_unawaited_requests_are_sent(run_js, site):
    await run_js("for (let n = 0; n < 100; n++) fetch($url)", {"$url": site.url})
    assert len(site.requested_paths) == 100
