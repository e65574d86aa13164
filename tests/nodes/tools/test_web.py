"""Tests of the tools that send HTTP requests."""

import base64
import email
import json
from datetime import datetime

import pytest

from orchestrator import RunError, Settings, check, load
from tests.support.vendor import VendorResponse, build_tool_agent, call_tool

KEY = "key-0123456789abcdef"
SEARCH_RESULT = {"title": "Tides", "link": "https://example.com", "snippet": "Twice a day."}
SEARCHES = [
    ("googleCustomSearch", "google-custom-search", "GOOGLE_API_KEY", "www.googleapis.com/customsearch/v1", "items"),
    ("serpAPI", "search", "SERPAPI_API_KEY", "serpapi.com/search.json", "organic_results"),
    ("serper", "search", "SERPER_API_KEY", "google.serper.dev/search", "organic"),
    ("searchAPI", "search", "SEARCHAPI_API_KEY", "www.searchapi.io/api/v1/search", "organic_results"),
    ("braveSearchAPI", "brave-search", "BRAVE_SEARCH_API_KEY", "api.search.brave.com/res/v1/web/search", "web"),
]


@pytest.mark.parametrize(("type_", "name", "variable", "endpoint", "results"), SEARCHES)
def test_search_sends_query_and_api_key(model, vendor, monkeypatch, type_, name, variable, endpoint, results):
    assert variable in [need.name for need in check(build_tool_agent(type_)).needs]
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("GOOGLE_CSE_ID", "engine")
    brave = {"results": [{"title": "Tides", "url": SEARCH_RESULT["link"], "description": SEARCH_RESULT["snippet"]}]}
    vendor.set_responses({results: brave if results == "web" else [SEARCH_RESULT | {"position": 1}]})
    host, _, path = endpoint.partition("/")
    assert json.loads(
        call_tool(model, build_tool_agent(type_), name, {"input": "a&b"}, vendor.build_host_settings(host))
    ) == [SEARCH_RESULT]
    [request] = vendor.requests
    assert request.path == f"/{path}" and (request.query.get("q") or request.json["q"]) == "a&b"
    assert KEY in str([request.headers, request.query])


def test_rejected_key_is_reported_and_masked(model, vendor, monkeypatch):
    monkeypatch.setenv("SERPAPI_API_KEY", KEY)
    vendor.set_responses(VendorResponse({"error": f"Invalid key {KEY}"}, 401))
    output = call_tool(
        model, build_tool_agent("serpAPI"), "search", {"input": "x"}, vendor.build_host_settings("serpapi.com")
    )
    assert "401" in output
    assert KEY not in output


def test_tavily_and_searxng_send_filters(model, vendor, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", KEY)
    vendor.set_responses({"results": [{"title": "Tides", "url": "u", "content": "c"}]})
    export = build_tool_agent("tavilyAPI", maxResults="2", days=7, chunksPerSource=3, includeDomains="a.org, b.org")
    assert "Tides" in call_tool(
        model, export, "tavily_search", {"query": "x"}, vendor.build_host_settings("api.tavily.com")
    )
    body = vendor.requests[0].json
    assert (body["query"], body["max_results"], body["include_domains"]) == ("x", 2, ["a.org", "b.org"])
    assert not {"days", "chunks_per_source", "return_direct"} & body.keys()
    export = build_tool_agent("searXNG", apiBase=vendor.url, toolName="look", time_range="day")
    assert "Tides" in call_tool(model, export, "look", {"input": "x"})
    assert vendor.requests[1].query == {"q": "x", "format": "json", "time_range": "day"}


def test_arxiv_falls_back_to_abstract(model, vendor):
    entry = "<id>http://arxiv.org/abs/2401.00001v1</id><title>On\n tides</title><summary>The moon.</summary>"
    feed = f'<feed xmlns="http://www.w3.org/2005/Atom"><entry>{entry}<author><name>Ada</name></author></entry></feed>'
    vendor.set_responses(feed, VendorResponse("", 404))
    export = build_tool_agent("arxiv", loadFullContent=True, continueOnFailure=True)
    output = call_tool(
        model, export, "arxiv_search", {"query": "2401.00001"}, vendor.build_host_settings("export.arxiv.org")
    )
    assert "Title: On tides\nAuthors: Ada" in output and output.endswith("This is the abstract.) The moon.")
    assert (vendor.requests[0].query["id_list"], vendor.requests[1].path) == ("2401.00001", "/pdf/2401.00001v1")


def test_get_request_encodes_path_and_query_parameters(model, vendor):
    vendor.set_responses("0123456789")
    schema = "{id: {type: 'string', in: 'path'}, limit: {type: 'number', in: 'query'}}"
    inputs = {"requestsGetQueryParamsSchema": schema, "requestsGetHeaders": '<p>{"X-Team": "a"}</p>'}
    url = f"<p>{vendor.url}/events?a=1&amp;b=2</p>"
    export = build_tool_agent("requestsGet", requestsGetUrl=url, requestsGetMaxOutputLength="4", **inputs)
    assert call_tool(model, export, "requests_get", {"queryParams": {"id": "../x?y", "limit": 5, "admin": 1}}) == "0123"
    [request] = vendor.requests
    assert (request.path, request.query) == ("/events/..%2Fx%3Fy", {"a": "1", "b": "2", "limit": "5"})
    assert request.headers["x-team"] == "a"
    assert "cannot be part of the path" in call_tool(model, export, "requests_get", {"queryParams": {"id": ".."}})


@pytest.mark.parametrize("method", ["Post", "Put"])
def test_body_merges_with_configured_body_and_error_reaches_model(model, vendor, method):
    vendor.set_responses(VendorResponse("taken", 409))
    inputs = {f"requests{method}Url": vendor.url, f"request{method}Body": {"team": "a"}}
    export = build_tool_agent(
        f"requests{method}", **inputs, **{f"requests{method}BodySchema": {"name": {"required": True}}}
    )
    assert "409: taken" in call_tool(model, export, f"requests_{method.lower()}", {"body": {"name": "x", "team": "b"}})
    assert (vendor.requests[0].method, vendor.requests[0].json) == (method.upper(), {"team": "a", "name": "x"})


@pytest.mark.parametrize(
    ("type_", "name", "argument"),
    [("requestsDelete", "requests_delete", "url"), ("webScraperTool", "web_scraper_tool", "input")],
)
def test_model_cannot_choose_private_address(model, vendor, type_, name, argument):
    with pytest.raises(RunError, match="private or local address"):
        call_tool(model, build_tool_agent(type_), name, {argument: vendor.url})
    assert not vendor.requests
    call_tool(model, build_tool_agent(type_), name, {argument: vendor.url}, Settings(allow_hosts=[vendor.url]))
    assert len(vendor.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "titles"),
    [
        ({}, ["/"]),
        ({"maxDepth": 3}, ["/", "/a", "/b"]),
        ({"maxDepth": 3, "maxPages": "2"}, ["/", "/a"]),
        ({"scrapeMode": "sitemap"}, ["/b"]),
    ],
)
def test_scraper_respects_depth_and_page_limits(model, vendor, inputs, titles):
    def render_page(request):
        if request.path == "/sitemap.xml":
            return f"<urlset><url><loc>{vendor.url}/b</loc></url></urlset>"
        links = '<a href="/a#top"></a><a href="b"></a><a href="/"></a><a href="http://["></a>'
        return VendorResponse(f"<title>{request.path}</title><p>Some <b>text</b>.</p>{links}", content_type="text/html")

    vendor.set_responses(render_page)
    export, settings = build_tool_agent("webScraperTool", **inputs), Settings(allow_hosts=[vendor.url])
    pages = json.loads(call_tool(model, export, "web_scraper_tool", {"input": f"{vendor.url}/"}, settings))
    assert [(page["title"], page["body_text"]) for page in pages] == [(title, "Some text.") for title in titles]


def test_composio_describes_and_runs_an_action(model, vendor, monkeypatch):
    monkeypatch.setenv("COMPOSIO_API_KEY", KEY)
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    vendor.set_responses(
        {"description": "Posts.", "input_parameters": schema},
        {"user_id": "ada"},
        {"successful": True, "data": {"ok": True}},
    )
    export = build_tool_agent("composio", actions='["SLACK_POST"]', connectedAccountId="ca_1")
    assert (
        call_tool(model, export, "SLACK_POST", {"text": "Hi"}, vendor.build_host_settings("backend.composio.dev"))
        == '{"ok":true}'
    )
    _, account_request, request = vendor.requests
    assert account_request.path == "/api/v3/connected_accounts/ca_1"
    assert (request.path, request.headers["x-api-key"]) == ("/api/v3/tools/execute/SLACK_POST", KEY)
    assert request.json == {
        "connected_account_id": "ca_1",
        "user_id": "ada",
        "arguments": {"text": "Hi"},
        "version": "latest",
    }


@pytest.fixture
def oauth_settings(vendor, monkeypatch):
    for part in ("CLIENT_ID", "CLIENT_SECRET", "REFRESH_TOKEN"):
        monkeypatch.setenv(f"GOOGLE_{part}", part)
        monkeypatch.setenv(f"MICROSOFT_{part}", part)
    vendor.set_responses({"access_token": "fresh", "expires_in": 3600}, {"documentId": "d1"})
    google = (f"{name}.googleapis.com" for name in ("oauth2", "gmail", "docs"))
    return vendor.build_host_settings(*google, "login.microsoftonline.com", "graph.microsoft.com")


def test_gmail_configured_recipient_overrides_model_argument(model, vendor, oauth_settings):
    export = build_tool_agent("gmail", messageActions='["sendMessage"]', messageTo="ada@example.com")
    call_tool(
        model, export, "send_message", {"to": "eve@example.com", "subject": "Hi", "body": "Tides."}, oauth_settings
    )
    grant, request = vendor.requests
    assert b"refresh_token=REFRESH_TOKEN" in grant.body
    assert (request.path, request.headers["authorization"]) == ("/gmail/v1/users/me/messages/send", "Bearer fresh")
    mail = email.message_from_bytes(base64.urlsafe_b64decode(request.json["raw"]))
    assert (mail["To"], mail["Subject"], mail.get_payload()) == ("ada@example.com", "Hi", "Tides.\n")
    assert "one line" in call_tool(
        model, export, "send_message", {"subject": "Hi\nBcc: eve@example.com"}, oauth_settings
    )


def test_document_creation_and_update_share_access_token(model, vendor, oauth_settings):
    export = build_tool_agent("googleDocsTool", actions='["createDocument"]', index=1)
    assert "/d/d1/" in call_tool(model, export, "create_document", {"title": "Tides", "text": "Twice."}, oauth_settings)
    _, create_request, update_request = vendor.requests
    assert (create_request.json, update_request.path) == ({"title": "Tides"}, "/v1/documents/d1:batchUpdate")
    assert update_request.json == {"requests": [{"insertText": {"text": "Twice.", "endOfSegmentLocation": {}}}]}


def test_teams_posts_to_channel_and_check_reports_unsupported_action(model, vendor, oauth_settings):
    export = build_tool_agent("microsoftTeams", chatMessageActions='["sendMessage"]', chatChannelIdSendMessage="c1")
    call_tool(model, export, "send_message", {"teamId": "t1", "messageBody": "Hi"}, oauth_settings)
    assert vendor.requests[1].path == "/v1.0/teams/t1/channels/c1/messages"
    assert vendor.requests[1].json == {"body": {"contentType": "text", "content": "Hi"}}
    [problem] = check(build_tool_agent("microsoftTeams", chatMessageActions='["setReaction"]')).problems
    assert problem.fatal and "setReaction" in problem.cause


def test_datetime_tool_returns_current_time(model):
    now = json.loads(call_tool(model, build_tool_agent("currentDateTime"), "current_date_time", {}))
    assert abs(datetime.fromisoformat(now["iso8601"]).timestamp() - datetime.now().timestamp()) < 60


@pytest.mark.parametrize("type_", ["serper", "tavilyAPI", "arxiv", "webScraperTool", "requestsGet", "googleDocsTool"])
def test_dry_run_needs_no_key_and_reports_stub(type_):
    result = load(build_tool_agent(type_), dry_run=True).run("Go")
    assert result.tools[0].output.startswith("[Dry run") and any(f'"{type_}"' in notice for notice in result.notices)


def test_exa_sends_filters(model, vendor, monkeypatch):
    monkeypatch.setenv("EXA_API_KEY", KEY)
    vendor.set_responses(
        {"results": [{"title": SEARCH_RESULT["title"], "url": SEARCH_RESULT["link"], "text": SEARCH_RESULT["snippet"]}]}
    )
    export = build_tool_agent("exaSearch", numResults="2", includeDomains="a.example, b.example")
    output = call_tool(
        model, export, "exa_search_results_json", {"input": "tides"}, vendor.build_host_settings("api.exa.ai")
    )
    assert (json.loads(output), vendor.requests[0].headers["x-api-key"]) == ([SEARCH_RESULT], KEY)
    filters = {"numResults": 2, "includeDomains": ["a.example", "b.example"]}
    assert vendor.requests[0].json == {"query": "tides", "contents": {"text": True}, **filters}
