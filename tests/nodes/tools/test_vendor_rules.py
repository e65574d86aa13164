"""Tool nodes against loopback servers that follow the rules of a vendor or of OpenAPI."""

import json
from urllib.parse import urlsplit

import pytest

from orchestrator import FlowError, Settings, check
from orchestrator.importing.credentials import map_to_default_variables
from tests.support.flowise import FlowiseBuilder
from tests.support.retrieval import encode_inline_file
from tests.support.vendor import VendorResponse, build_tool_agent, call_tool


def call_operation(model, server, operation, arguments):
    paths = {"/orders": {"post": {"operationId": "order", **operation}}}
    upload = encode_inline_file("api.json", json.dumps({"openapi": "3.0.3", "servers": [server], "paths": paths}))
    return call_tool(model, build_tool_agent("openAPIToolkit", openApiFile=upload), "order", arguments)


def test_openapi_server_variables_take_their_defaults(model, vendor):
    variables = {"port": {"default": urlsplit(vendor.url).port}, "version": {"default": "v2"}}
    call_operation(model, {"url": "http://127.0.0.1:{port}/{version}", "variables": variables}, {}, {})
    assert vendor.requests[0].path == "/v2/orders"


def test_openapi_server_variable_without_default_is_reported(model, vendor):
    with pytest.raises(FlowError, match="'version' in the server URL"):
        call_operation(model, {"url": vendor.url + "/{version}"}, {}, {})


def test_openapi_3_0_keywords_accept_valid_arguments(model, vendor):
    properties = {
        "id": {"type": "string", "readOnly": True},
        "note": {"type": "string", "nullable": True},
        "price": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 9, "exclusiveMaximum": False},
    }
    schema, body = {"properties": properties, "required": list(properties)}, {"note": None, "price": 0.5}
    operation = {"requestBody": {"content": {"application/json": {"schema": schema}}}}
    call_operation(model, {"url": vendor.url}, operation, {"RequestBody": body})
    assert vendor.requests[0].json == body


@pytest.mark.parametrize(
    ("serialization", "value", "expected_query"),
    [
        ({"explode": False}, [1, 2], {"q": "1,2"}),
        ({"style": "pipeDelimited"}, [1, 2], {"q": "1|2"}),
        ({"style": "spaceDelimited"}, [1, 2], {"q": "1 2"}),
        ({}, {"a": 1, "b": True}, {"a": "1", "b": "true"}),
        ({"explode": False}, {"a": 1, "b": 2}, {"q": "a,1,b,2"}),
        ({"style": "deepObject"}, {"a": 1}, {"q[a]": "1"}),
        ({"content": {"application/json": {"schema": {}}}}, {"a": 1}, {"q": '{"a":1}'}),
    ],
)
def test_openapi_query_parameter_follows_its_style(model, vendor, serialization, value, expected_query):
    operation = {"parameters": [{"name": "q", "in": "query", "schema": {}, **serialization}]}
    call_operation(model, {"url": vendor.url}, operation, {"QueryParameters": {"q": value}})
    assert vendor.requests[0].query == expected_query


@pytest.mark.parametrize(("tenant", "expected_segment"), [("contoso", "contoso"), ("", "common")])
def test_teams_refreshes_its_token_at_the_tenant_endpoint(model, vendor, monkeypatch, tenant, expected_segment):
    for name in ("CLIENT_ID", "CLIENT_SECRET", "REFRESH_TOKEN"):
        monkeypatch.setenv(f"MICROSOFT_{name}", f"test-{name}")
    monkeypatch.setenv("MICROSOFT_TENANT_ID", tenant)
    vendor.set_responses({"access_token": "test-token", "expires_in": 3600}, VendorResponse({"value": []}))
    export = build_tool_agent("microsoftTeams", chatMessageActions='["listMessages"]')
    settings = vendor.build_host_settings("login.microsoftonline.com", "graph.microsoft.com")
    call_tool(model, export, "list_messages", {"chatChannelId": "c"}, settings)
    assert vendor.requests[0].path == f"/{expected_segment}/oauth2/v2.0/token"


@pytest.mark.parametrize("fields", [{"infoboxes": [{"content": "Oslo"}]}, {"suggestions": ["Oslo"]}])
def test_searxng_without_results_returns_infoboxes_or_suggestions(model, vendor, fields):
    vendor.set_responses({"results": [], "answers": [], **fields})
    assert "Oslo" in call_tool(model, build_tool_agent("searXNG", apiBase=vendor.url), "searxng-search", {"input": "q"})


def test_check_names_a_discontinued_tool_and_its_replacement():
    [problem] = check(build_tool_agent("googleCustomSearch")).problems
    assert (problem.code, problem.fatal) == ("discontinued", False)
    assert "Custom Search" in problem.cause and "Serper" in problem.fix


def test_check_names_a_discontinued_model_service_until_it_is_replaced():
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=canvas.add_node("chatPerplexity"), tools=[canvas.add_node("calculator")])
    [problem] = check(canvas.to_export()).problems
    assert problem.code == "discontinued" and "[models]" in problem.fix
    assert not check(canvas.to_export(), settings=Settings(models={"sonar": "openai:gpt-4.1"})).problems


def test_import_reads_the_tenant_from_the_token_url():
    fields = {"accessTokenUrl": "https://login.microsoftonline.com/contoso/oauth2/v2.0/token"}
    assert map_to_default_variables("microsoftTeamsOAuth2", fields) == {"MICROSOFT_TENANT_ID": "contoso"}
