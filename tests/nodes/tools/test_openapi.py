import base64

import pytest

from orchestrator import RunError, Settings
from tests.support.vendor import build_tool_agent, call_tool, serve_vendor

DOCUMENT = """
servers: [{url: SERVER/v1}]
paths:
  /pets/{id}:
    parameters: [{name: id, in: path, schema: {type: string}}]
    get: {operationId: getPet}
    put:
      operationId: putPet
      parameters: [{name: notify, in: query, schema: {type: boolean}}]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}}
components:
  schemas:
    Pet: {type: object, properties: {born: {example: 2020-01-01}, mother: {$ref: "#/components/schemas/Pet"}}}
"""
PUT = {"PathParameters": {"id": "a/b"}, "QueryParameters": {"notify": True}, "RequestBody": {"born": "2021"}}
CODE = "return await (await fetch($url, $options)).text()"


@pytest.mark.parametrize("code", ["", CODE])
@pytest.mark.parametrize("inline", [True, False])
def test_operation_is_callable_as_tool(model, vendor, tmp_path, inline, code):
    document = DOCUMENT.replace("SERVER", vendor.url)
    (tmp_path / "pets.yaml").write_text(document)
    upload = f"data:text/yaml;base64,{base64.b64encode(document.encode()).decode()},filename:pets.yaml"
    inputs = {"yamlFile": upload if inline else "", "headers": {"X-Key": "k"}, "selectedEndpoints": '["putPet"]'}
    vendor.set_responses("Saved.")
    settings = Settings(files={} if inline else {"openAPIToolkit_0": "pets.yaml"})
    assert (
        call_tool(model, build_tool_agent("openAPIToolkit", customCode=code, **inputs), "putPet", PUT, settings)
        == "Saved."
    )
    [request], [offered] = vendor.requests, model.requests[0]["tools"]
    assert (request.method, request.path, request.query) == ("PUT", "/v1/pets/a%2Fb", {"notify": "true"})
    assert (request.json, request.headers["x-key"]) == ({"born": "2021"}, "k")
    assert "$ref" not in str(offered) and "mother" in str(offered)


def test_linked_document_cannot_authorize_private_address(model, vendor):
    export = build_tool_agent("openAPIToolkit", inputType="link", openApiLink=f"{vendor.url}/openapi.yaml")
    vendor.set_responses(DOCUMENT.replace("SERVER", ""), "Saved.")
    assert call_tool(model, export, "putPet", PUT) == "Saved."
    with serve_vendor() as other:
        vendor.set_responses(DOCUMENT.replace("SERVER", other.url))
        with pytest.raises(RunError, match="private or local address"):
            call_tool(model, export, "putPet", PUT)
        assert not other.requests
