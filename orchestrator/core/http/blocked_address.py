"""The problem code of a request that the address guard refused."""

BLOCKED_ADDRESS_CODE = "private-address"


def is_blocked_address(code: str) -> bool:
    """Return whether `code` reports a refused address. That fails the run, so that a model cannot probe for others."""
    return code == BLOCKED_ADDRESS_CODE
