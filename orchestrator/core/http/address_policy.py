"""The IP addresses that an untrusted URL may reach. This module neither resolves names nor opens connections."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

type Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_IPV6_UNICAST = ip_network("2000::/3")
# Python classifies two addresses of this block as global, but cloud providers host internal services in it.
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")

AUTHORED_PREFIX = "written:"
"""The prefix of an `allow` entry that came from a flow file. Such an entry never matches a link-local address."""


def is_address_allowed(host: str, port: int, address: Address, allow: Sequence[str] = ()) -> bool:
    """Return whether `address`, resolved from `host`, is public or matches an entry of `allow`."""
    address = _unwrap_ipv4(address)
    return _is_public(address) or any(_matches_entry(entry, host, port, address) for entry in allow)


def parse_ip_literal(host: str) -> Address | None:
    """Parse `host` as an IP address, including `127.1`, `0x7f000001` and `2130706433`. Return None for a name."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host.rstrip(".")))
    return None


def _unwrap_ipv4(address: Address) -> Address:
    """Return the IPv4 address embedded in a NAT64, IPv4-mapped or 6to4 `address`, or else `address` itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        return address.is_global and address in _IPV6_UNICAST
    return address.is_global and not address.is_multicast and address not in _PROTOCOL_ASSIGNMENTS


def _matches_entry(entry: str, host: str, port: int, address: Address) -> bool:
    if entry.startswith(AUTHORED_PREFIX):
        return not address.is_link_local and _matches_entry(entry.removeprefix(AUTHORED_PREFIX), host, port, address)
    with suppress(ValueError):
        return address in ip_network(entry, strict=False)
    try:
        parts = urlsplit(entry if "://" in entry else f"//{entry}")
        entry_host, entry_port = parts.hostname or "", parts.port
    except ValueError:
        return False
    matches_host = entry_host.rstrip(".") == host.lower().rstrip(".") or parse_ip_literal(entry_host) == address
    return matches_host and entry_port in (None, port)
