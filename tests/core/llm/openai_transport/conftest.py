import os

import httpx2
import pytest

from orchestrator.core.http import retry
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def shorten_backoff(monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture(autouse=True)
async def close_sdk_clients(monkeypatch):
    """Close the OpenAI SDK's HTTP clients before the test's event loop closes, because LangChain never closes them."""
    clients, send = set(), httpx2.AsyncClient.send

    def track_client(client, *args, **kwargs):
        clients.add(client)
        return send(client, *args, **kwargs)

    monkeypatch.setattr(httpx2.AsyncClient, "send", track_client)
    yield
    for client in clients:
        await client.aclose()
