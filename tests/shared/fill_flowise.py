"""Start a real Flowise and populate it through its API: `python -m tests.shared.fill_flowise SHARED DATA`.

The script requires a loopback-only network namespace. It writes the flow IDs, API key and model URL to
DATA/manifest.json.
"""

import base64
import json
import os
import sys
import urllib.request
from pathlib import Path

from tests.support.scripted_model import ScriptedModel

MODEL_KEY = "sk-model-0123456789abcdefghij"
SHOP_TOKEN = "shop-0123456789abcdef"
TOOL_TOKEN = "tool-0123456789abcdef"


def encode_text_upload(text, name):
    return f"data:text/plain;base64,{base64.b64encode(text.encode()).decode()},filename:{name}"


def get_inputs(flow, node_id):
    return next(node["data"]["inputs"] for node in flow["nodes"] if node["id"] == node_id)


def change_node_type(flow, node_id, type_, **new_inputs):
    """Change the node `node_id` to `type_` with `new_inputs`, keeping its connections."""
    data = next(node["data"] for node in flow["nodes"] if node["id"] == node_id)
    data.update(name=type_, inputs=new_inputs)


def add_store(api, credential, model_url, data):
    store = api("document-store/store", {"name": "Harbour facts", "description": "", "loaders": "[]"})["id"]
    loader = {"storeId": store, "loaderId": "textFile", "loaderName": "Text File"}
    loader["loaderConfig"] = {"txtFile": encode_text_upload("The harbour master is called Oddvar.", "harbour.txt")}
    loader["id"] = api("document-store/loader/save", loader)["id"]
    api(f"document-store/loader/process/{loader['id']}", loader)
    embedding = {"modelName": "text-embedding-3-small", "basepath": model_url, "credential": credential}
    config = {"embeddingName": "openAIEmbeddings", "embeddingConfig": embedding, "vectorStoreName": "faiss"}
    config["vectorStoreConfig"] = {"basePath": str(data / ".flowise" / "index"), "topK": "2"}
    api("document-store/vectorstore/save", {"storeId": store, **config})
    return store


def build_flows(parity, tool, store):
    cases = {
        "chat": "chat-variables",
        "agent": "chat-tool-agent",
        "upload": "chat-retrieval-qa",
        "store": "chat-retrieval-qa",
        "team": "team-memory",
        "pipeline": "seq-state-table",
        "v2": "v2-variables-memory",
    }
    flows = {name: json.loads((parity / case / "flow.json").read_text()) for name, case in cases.items()}
    change_node_type(flows["agent"], "calculator_0", "customTool", selectedTool=tool)
    change_node_type(
        flows["upload"],
        "plainText_0",
        "textFile",
        txtFile=encode_text_upload("Ferries leave at nine.", "ferry times.txt"),
    )
    change_node_type(flows["store"], "memoryVectorStore_0", "documentStoreVS", selectedStore=store)
    get_inputs(flows["v2"], "startAgentflow_0").update(
        startState=[{"key": "last", "value": "-"}], startPersistState=True
    )
    chat = get_inputs(flows["v2"], "llmAgentflow_0")
    chat["llmMessages"].append({"role": "system", "content": "<p>last={{ $flow.state.last }}</p>"})
    chat["llmUpdateState"] = [{"key": "last", "value": "<p>{{ question }}</p>"}]
    return flows


def populate_flowise(flowise, model, shared, data):
    api = flowise.api
    secret = {"name": "Our model", "credentialName": "openAIApi", "plainDataObj": {"openAIApiKey": MODEL_KEY}}
    flowise.credential = api("credentials", secret)["id"]
    code = f"const token = '{TOOL_TOKEN}'\nreturn `${{token.length}} ${{$vars.shop_token.length}} in ${{$vars.shop}}`"
    tool = api("tools", {"name": "stock", "description": "Counts.", "color": "red", "schema": "[]", "func": code})["id"]
    flows = build_flows(shared / "parity", tool, add_store(api, flowise.credential, model.url, data))
    variables = {"shop": "The Corner Shop", "firm": "Acme", "shop_token": SHOP_TOKEN}
    urls = {name: flowise.deploy(f"My {name}", flow, model.url, variables) for name, flow in flows.items()}
    ids = {name: url.rpartition("/")[2] for name, url in urls.items()}
    api("variables", {"name": "HOME", "value": "", "type": "runtime"})
    keys = api("apikey", {"keyName": "Web site", "permissions": ["chatflows:view"]})
    key = next(key for key in keys if key["keyName"] == "Web site")
    for name in flows.keys() - {"agent"}:
        api(f"chatflows/{ids[name]}", {"apikeyid": key["id"]}, "PUT")
    permitted = {"status": True, "nodes": {}, "variables": [{"name": "shop", "enabled": True}]}
    configs = {"apiConfig": {"overrideConfig": permitted}, "chatbotConfig": {"welcomeMessage": "Welcome in."}}
    api(f"chatflows/{ids['chat']}", {name: json.dumps(config) for name, config in configs.items()}, "PUT")

    def send_question(name, question):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key['apiKey']}"}
        body = json.dumps({"question": question, "chatId": f"{name}-1"}).encode()
        flowise.opener.open(urllib.request.Request(urls[name], body, headers), timeout=120).close()

    for name in ("chat", "agent", "team", "pipeline", "v2"):
        for question in ("My cat is Mons", "My dog is Rex"):
            model.set_rules({"unless": "[boss]", "text": f"Noted: {question[-4:].strip()}."})
            send_question(name, question)
    return {"ids": ids, "key": key["apiKey"], "model": model.url}


if __name__ == "__main__":
    shared, data = map(Path, sys.argv[1:])
    sys.path.append(str(shared / "tools"))
    from flowise_peer import started

    program = os.environ["FLOWISE_DIR"], os.environ.get("FLOWISE_NODE", "node")
    with ScriptedModel() as model, started(*program, data, 3000) as flowise:
        (data / "manifest.json").write_text(json.dumps(populate_flowise(flowise, model, shared, data)))
