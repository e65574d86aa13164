"""The stored digest of a request cannot confirm a guessed password."""

from orchestrator import load
from orchestrator.core.runtime.journal import Journal
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref


def test_request_digests_do_not_depend_on_a_password(model, monkeypatch):
    builder = FastGPTBuilder({"key": "token", "type": "password"}, {"key": "city"})
    builder.add_user_select(
        "Continue?",
        ["Yes"],
        builder.add_chat(builder.start, systemPrompt=f"{get_variable_ref('token')} {get_variable_ref('city')}"),
    )
    digests, resolve_key = [], Journal.resolve_key

    def record_digest(journal, position, get_digest):
        digests[-1].append(get_digest())
        return resolve_key(journal, position, get_digest)

    monkeypatch.setattr(Journal, "resolve_key", record_digest)
    for token, city in [("first-token", "Oslo"), ('sec"ond€', "Oslo"), ("first-token", "Rome")]:
        digests.append([])
        load(builder.to_export()).run("Hi", vars={"token": token, "city": city})

    assert digests[0] == digests[1] != digests[2]
