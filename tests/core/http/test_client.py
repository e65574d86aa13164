import subprocess
import sys
import traceback

import pytest

from orchestrator.core.config.limits import Limits
from orchestrator.core.http.client import FilePart, HttpClient, StubHttpClient
from orchestrator.core.types.errors import LimitError, RunError
from tests.core.http.servers import serve_site

LOOPBACK_CLIENT = HttpClient(Limits(), ["127.0.0.0/8"])
DEFAULT_CLIENT = HttpClient(Limits())
SECRET = "sk-" + "0123456789"


@pytest.fixture
async def site():
    async with serve_site() as site:
        yield site


@pytest.fixture
async def other_site():
    async with serve_site() as site:
        yield site


async def test_params_headers_and_json_are_encoded(site):
    params = {"q": "a&b=c é+", "n": [1, 2], "on": True, "unset": None}
    response = await LOOPBACK_CLIENT.request(
        "post", f"{site.url}/?x=1", params=params, headers={"X-N": 5}, json={"a": "é"}
    )
    echo = response.json()
    assert (response.ok, echo["method"], echo["body"]) == (True, "POST", '{"a":"é"}')
    assert echo["query"] == [["x", "1"], ["q", "a&b=c é+"], ["n", "1"], ["n", "2"], ["on", "true"]]
    assert (echo["headers"]["x-n"], echo["headers"]["content-type"]) == ("5", "application/json")


async def test_form_is_url_encoded_unless_multipart_is_required(site):
    url_encoded = await LOOPBACK_CLIENT.request("POST", site.url, form={"a": "x y"})
    multipart = await LOOPBACK_CLIENT.request(
        "POST", site.url, form={"a": "x"}, headers={"Content-Type": "multipart/form-data"}
    )
    form = {"f": FilePart("é 1.txt", b"hi", "text/plain")}
    redirected = await LOOPBACK_CLIENT.request("POST", f"{site.url}/redirect?status=307&to=/", form=form)
    assert url_encoded.json()["body"] == "a=x+y"
    assert multipart.json()["form"] == {"a": "x"}
    assert redirected.json()["form"] == {"f": ["é 1.txt", "text/plain", "hi"]}


async def test_text_uses_declared_charset(site):
    assert (await LOOPBACK_CLIENT.request("GET", f"{site.url}/gbk")).text == "你好"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_private_address_is_refused_in_any_notation(site, host):
    with pytest.raises(RunError, match="allow_hosts"):
        await DEFAULT_CLIENT.request("GET", f"http://{host}:{site.port}/")
    assert site.requested_paths == []


async def test_connection_is_not_reused_across_allowlists(site):
    url = f"http://localhost:{site.port}/"
    assert (await LOOPBACK_CLIENT.request("GET", url)).ok
    assert (await DEFAULT_CLIENT.request("GET", url, trusted=True)).ok
    with pytest.raises(RunError, match="allow_hosts"):
        await DEFAULT_CLIENT.request("GET", url)


async def test_address_policy_applies_to_redirects(site, other_site):
    with pytest.raises(RunError, match=f'add "{other_site.entry}"'):
        await HttpClient(Limits(), [site.entry]).request("GET", f"{site.url}/redirect", params={"to": other_site.url})
    assert other_site.requested_paths == []


async def test_trust_does_not_extend_to_redirect_host(site):
    assert (await DEFAULT_CLIENT.request("GET", f"{site.url}/redirect?to=/", trusted=True)).ok
    with pytest.raises(RunError, match="allow_hosts"):
        await DEFAULT_CLIENT.request("GET", f"{site.url}/redirect?to=http://localhost:{site.port}/", trusted=True)


async def test_cross_origin_redirect_drops_credentials(site, other_site):
    headers = {"Authorization": SECRET, "X-Api-Key": SECRET, "Cookie": SECRET}
    same_origin = await LOOPBACK_CLIENT.request("GET", f"{site.url}/redirect?to=/", headers=headers)
    cross_origin = await LOOPBACK_CLIENT.request(
        "GET", f"{site.url}/redirect", params={"to": other_site.url}, headers=headers
    )
    assert same_origin.text.count(SECRET) == 3
    assert SECRET not in cross_origin.text


@pytest.mark.slow
@pytest.mark.parametrize(("status", "method", "body"), [(302, "GET", ""), (303, "GET", ""), (308, "POST", "x")])
async def test_redirect_status_determines_method_and_body(site, status, method, body):
    echo = (await LOOPBACK_CLIENT.request("POST", f"{site.url}/redirect?status={status}&to=/", body="x")).json()
    assert (echo["method"], echo["body"]) == (method, body)


async def test_cookies_and_netrc_are_not_sent(site, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login ada password x")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for _ in range(2):
        echo = (await LOOPBACK_CLIENT.request("GET", f"http://localhost:{site.port}/")).json()
    assert not {"cookie", "authorization"} & echo["headers"].keys()


async def test_address_policy_applies_to_proxied_requests(site, other_site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://ada:pw@localhost:{other_site.port}")
    monkeypatch.setenv("no_proxy", "unrelated")
    echo = (await HttpClient(Limits(), [site.entry]).request("GET", f"{site.url}/a")).json()
    assert (echo["url"], echo["headers"]["proxy-authorization"]) == (f"{site.url}/a", "Basic YWRhOnB3")
    for host in ("127.0.0.1", "localhost"):
        with pytest.raises(RunError, match="allow_hosts"):
            await DEFAULT_CLIENT.request("GET", f"http://{host}:{site.port}/b")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    await LOOPBACK_CLIENT.request("GET", f"{site.url}/c")
    assert (other_site.requested_paths, site.requested_paths) == (["/a"], ["/c"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "limit"), [("/slow", {"http_seconds": 0.05}), ("/bomb", {"response_mb": 1})], ids=["time", "size"]
)
async def test_limit_error_names_the_limit(site, path, limit):
    with pytest.raises(LimitError, match=next(iter(limit))):
        await HttpClient(Limits(**limit), [site.entry]).request("GET", site.url + path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "header", "message"),
    [
        ("{}/missing", "", "status 404: Cannot GET /missing"),
        ("{}/bytes", "", "is not JSON"),
        ("{}/loop", "", "redirected more than"),
        ("{}/slow", "", "did not respond within"),
        ("{}/redirect?to=file:///nothing", "", "not a valid HTTP URL"),
        ("file:///nothing", "", "not a valid HTTP URL"),
        ("http://[", "", "not a valid HTTP URL"),
        ("{}/", "\r\nX-Other: 1", "line break"),
    ],
)
async def test_error_message_is_short_and_omits_secrets(site, url, header, message):
    options = {"params": {"key": SECRET}, "headers": {"X-Key": SECRET + header}, "timeout": 0.2 if "slow" in url else 9}
    with pytest.raises(RunError, match=message) as caught:
        response = await LOOPBACK_CLIENT.request("GET", url.format(site.url), **options)
        response.raise_for_status()
        response.json()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert len(str(caught.value)) < 400


async def test_tls_handshake_failure_is_described(site):
    with pytest.raises(RunError, match=rf"^The request to https://{site.entry} failed: .*TLS"):
        await LOOPBACK_CLIENT.request("GET", f"https://ada:{SECRET}@{site.entry}/{SECRET}")


async def test_stub_client_sends_no_request(site):
    descriptions = []
    response = await StubHttpClient(Limits(), on_request=descriptions.append).request(
        "POST", f"{site.url}/hook?key={SECRET}"
    )
    assert (response.status, descriptions, site.requested_paths) == (200, [f"POST {site.url}"], [])
    assert "stand-in" in response.json()["message"]


@pytest.mark.slow
def test_import_does_not_load_heavy_libraries():
    modules = ", ".join(f"orchestrator.core.{name}" for name in ("http.client", "sandbox.javascript", "sandbox.python"))
    code = f"import sys, {modules}; print({{'aiohttp', 'quickjs', 'wasmtime', 'babel'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
