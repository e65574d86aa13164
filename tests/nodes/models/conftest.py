import pytest

from tests.support.vendor import serve_vendor


@pytest.fixture
def vendor(monkeypatch):
    """Serve without keep-alive, because the providers' SDKs never close their idle connections."""
    with serve_vendor() as server:
        monkeypatch.setattr(server.RequestHandlerClass, "protocol_version", "HTTP/1.0")
        yield server
