"""Database locations, which are file paths, URLs or `:memory:`."""

import re
from typing import Any
from urllib.parse import urlsplit

from orchestrator.core.types.errors import FlowError


def redact_location(location: str) -> str:
    """Return `location` without the user, password and options that a URL may contain."""
    scheme, separator, rest = location.partition("://")
    if not separator:
        return location
    host_and_path = re.split(r"[?&]\w*password=", rest)[0].rpartition("@")[2]
    return f"{scheme}://{host_and_path.partition('?')[0]}"


def parse_postgres_url(url: str) -> dict[str, Any]:
    """Validate and parse `url`. libpq's errors quote a malformed URL, and it can take a password's end for the host."""
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    try:
        parts = urlsplit(url)
        if parts.netloc.count("@") <= 1 and "@" not in parts.path + parts.fragment:
            parameters = conninfo_to_dict(url)
            if all(port.isdigit() for port in str(parameters.get("port", 0)).split(",") if port):
                return parameters
    except psycopg.Error, ValueError:
        pass
    fix = "Write postgresql://USER:PASSWORD@HOST:PORT/NAME, with any @ / ? # % in the password percent-encoded."
    raise FlowError("The database URL is malformed.", fix, code="settings")
