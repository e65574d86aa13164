"""A secret is masked in any encoding, and the JSON around it keeps its structure."""

import html
import json
import logging
import random
import string
import sys
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest

from orchestrator import Settings
from orchestrator.core.config.credentials import Credentials
from orchestrator.core.config.passwords import PasswordRedactor
from orchestrator.core.config.redaction import MASK, MatchScope, Redactor, infer_scope
from orchestrator.server.logs import JsonLinesFormatter

SEEDS = range(10)
CASES_PER_SEED = 200
ALPHABET = string.ascii_letters + string.digits + string.punctuation + " é€😀"
ESCAPERS = {
    "json": lambda text: json.dumps(text)[1:-1],
    "php_json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", r"\/"),
    "go_json": lambda text: json.dumps(text)[1:-1].replace("&", r"\u0026").replace("<", r"\u003c"),
    "all_unicode": lambda text: "".join(f"\\u{unit}" for unit in text.encode("utf-16-be").hex(" ", 2).upper().split()),
    "percent": lambda text: quote(text, safe=""),
    "all_percent_lower_case": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "form": quote_plus,
    "html": html.escape,
    "html_decimal": lambda text: "".join(f"&#{ord(character)};" for character in text),
    "html_hex": lambda text: "".join(f"&#x{ord(character):X};" for character in text),
}


def create_redactor(secret):
    return Redactor({secret: infer_scope(secret)})


def generate_text(generator, min_length, max_length, alphabet=ALPHABET):
    return "".join(generator.choices(alphabet, k=generator.randint(min_length, max_length)))


def generate_secret(generator):
    return f"k{generate_text(generator, 11, 40)}".strip().ljust(12, "k")


def escape_randomly(generator, text):
    """Return `text` escaped up to twice, and the names of the escapers."""
    names = generator.choices(list(ESCAPERS), k=generator.randint(0, 2))
    for name in names:
        text = ESCAPERS[name](text)
    return text, names


def generate_document(generator, leaves, depth=3):
    if depth == 0 or generator.random() < 0.2:
        return generator.choice(leaves)
    items = [generate_document(generator, leaves, depth - 1) for _ in range(3)]
    return items if generator.random() < 0.4 else dict(zip(("token", "name", "2024"), items, strict=True))


def get_structure(value):
    if isinstance(value, dict):
        return {key: get_structure(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(get_structure, value))
    return value if value is None or isinstance(value, bool) else "scalar"


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_escaped_secret_is_replaced_and_its_context_is_kept(seed):
    generator = random.Random(seed)
    for _ in range(CASES_PER_SEED):
        secret = generate_secret(generator)
        escaped, names = escape_randomly(generator, secret)

        redacted = create_redactor(secret).redact_text(rf"a%20b &amp; \n ({escaped}) \u00e9%2F")

        assert redacted == rf"a%20b &amp; \n ({MASK}) \u00e9%2F", (secret, names)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_secret_is_masked_at_any_offset_of_base64_text(seed):
    generator = random.Random(seed)
    for _ in range(CASES_PER_SEED):
        secret, prefix, suffix = (
            generate_secret(generator),
            b"p" * generator.randrange(7),
            b"s" * generator.randrange(7),
        )
        encode = generator.choice([b64encode, urlsafe_b64encode])
        escaped, names = escape_randomly(generator, encode(prefix + secret.encode() + suffix).decode())
        other_secret = bytes(byte ^ 0x7F for byte in secret.encode())

        redacted = create_redactor(secret).redact_text(f"({escaped})")

        assert redacted.count(MASK) == 1, (secret, names)
        if not names:  # What remains does not depend on the secret.
            head, tail = redacted.split(MASK)
            other_text = f"({encode(prefix + other_secret + suffix).decode()})"
            assert (other_text.startswith(head), other_text.endswith(tail)) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_masked_json_text_keeps_its_keys_and_structure(seed):
    generator = random.Random(seed)
    for _ in range(CASES_PER_SEED):
        syntax = generate_text(generator, 4, 5, '"\\:,{}[] 1n')
        number = generator.randrange(1000, 10 ** generator.randint(4, 20))
        secret = generator.choice(["null", "true", "name", "2024", syntax, str(number), generate_secret(generator)])
        leaves = [None, True, 1.5, number, "\n\\", secret, f"a {secret}", json.dumps({"token": secret})]
        document = [generate_document(generator, leaves)]
        redactor = Redactor({secret: generator.choice([MatchScope.ANYWHERE, infer_scope(secret)])})
        text = json.dumps(document, ensure_ascii=generator.random() < 0.5, indent=generator.choice([None, 1]))

        redacted = json.loads(redactor.redact_text(text))

        assert get_structure(redacted) == get_structure(document), secret
        assert redacted == redactor.redact_data(document), secret
        assert len(secret) < 12 or json.dumps(secret)[1:-1] not in json.dumps(redacted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("secret", "text", "expected"),
    [
        ("123456789012", '{"id": 123456789012, "price": 1.50}', '{"id": "[secret]", "price": 1.50}'),
        ("123456789012", 'data: {"id":123456789012}\n\n', 'data: {"id":"[secret]"}\n\n'),
        ("2024", '{"token":2024,"year":2024}', '{"token":"[secret]","year":2024}'),
        ("null", '{"token": null}', '{"token": null}'),
        ("sha256", '{"sha256": "sha256"}', '{"sha256": "[secret]"}'),
        ("key-0123456789", '{"key-0123456789": 1}', '{"[secret]": 1}'),
        ("key-0123456789\n", "Bearer key-0123456789.", "Bearer [secret]."),
        ("key-0123456789", f"({b64encode(b64encode(b'key-0123456789')).decode()[:-2]})", "([secret])"),
        ("n0123456789ab", r'["\n0123456789ab"]', r'["\n0123456789ab"]'),
        ('{"private":"0123456789"}', '{"echo":{"private":"0123456789"}}', '{"echo":{"private":"[secret]"}}'),
        ("tiger", f"Basic {b64encode(b'me:tiger').decode()} dGlnZXI=", "Basic bWU6[secret] dGlnZXI="),
        ("it's\"0123456789", repr("it's\"0123456789"), "'[secret]'"),
    ],
)
def test_redaction_of_edge_cases(secret, text, expected):
    assert create_redactor(secret).redact_text(text) == expected


def test_passwords_mask_a_shared_secret_that_is_read_later_and_stay_in_their_turn(monkeypatch):
    monkeypatch.setenv("SHOP", "key/0123456789")
    credentials = Credentials(Settings())
    passwords = PasswordRedactor(credentials)
    passwords.register_password("p&ss")
    credentials.read_secret("SHOP")

    assert passwords.redact_text("key%2F0123456789 p&amp;ss") == "[secret] [secret]"
    assert credentials.redact_text("key%2F0123456789 p&amp;ss") == "[secret] p&amp;ss"


def test_log_line_masks_its_message_and_traceback(monkeypatch):
    monkeypatch.setenv("SHOP", "key/0123456789")
    credentials = Credentials(Settings())
    secret = credentials.read_secret("SHOP")
    try:
        raise ValueError(quote(secret, safe=""))
    except ValueError:
        record = logging.makeLogRecord({"msg": "Sent %s", "args": (secret,), "exc_info": sys.exc_info()})

    line = json.loads(JsonLinesFormatter().format(record))

    assert (line["message"], line["traceback"].splitlines()[-1]) == ("Sent [secret]", "ValueError: [secret]")
