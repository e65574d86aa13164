from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.http.address_policy import is_address_allowed, parse_ip_literal


@pytest.mark.slow
@pytest.mark.parametrize(
    "address",
    [
        *["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "192.0.0.100"],
        *["224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff0e::1"],
        *["::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"],
    ],
)
def test_non_public_address_is_refused(address):
    assert not is_address_allowed("example.com", 80, ip_address(address))


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34"])
def test_public_address_is_allowed(address):
    assert is_address_allowed("example.com", 80, ip_address(address))


@pytest.mark.slow
@given(st.ip_addresses(v=4))
def test_ipv4_mapped_address_is_treated_as_ipv4(address):
    assert is_address_allowed("a", 80, IPv6Address(f"::ffff:{address}")) == is_address_allowed("a", 80, address)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.1."])
def test_legacy_ipv4_notations_are_parsed(host):
    assert parse_ip_literal(host) == ip_address("127.0.0.1")


def test_host_name_is_not_parsed_as_ip_literal():
    assert parse_ip_literal("1.example.com") is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "address", "expected"),
    [
        ("db.internal", "10.0.0.5", True),
        ("DB.internal:8080", "10.0.0.5", True),
        ("http://db.internal:8080/", "10.0.0.5", True),
        ("db.internal:9090", "10.0.0.5", False),
        ("internal", "10.0.0.5", False),
        ("10.0.0.0/24", "10.0.0.5", True),
        ("10.0.0.0/24", "::ffff:10.0.0.5", True),
        ("10.0.0.0/24", "10.0.1.5", False),
        ("10.0.0.5:8080", "10.0.0.5", True),
        ("10.0.0.5:1", "10.0.0.5", False),
        ("::1", "::1", True),
        ("[::1]:8080", "::1", True),
        ("db.internal:port", "10.0.0.5", False),
        ("", "10.0.0.5", False),
    ],
)
def test_allow_entry_matches_only_its_host_port_or_network(entry, address, expected):
    assert is_address_allowed("db.internal", 8080, ip_address(address), [entry]) is expected
