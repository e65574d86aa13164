"""A long team session, and what a provider with a prompt cache bills for it. A token is 4 characters."""

import json
import os
import random
from itertools import accumulate

from orchestrator import Settings, Usage, load
from tests.support.flowise import build_team
from tests.support.scripted_model import ScriptedModel
from tests.support.vendor import serve_vendor

WORKER_NAMES = ("alpha", "beta", "gamma")
TURN_COUNT, REPLY_WORD_COUNT, CHARACTERS_PER_TOKEN = 8, 300, 4


def generate_session_replies():
    """Yield the replies of the session in order: a dict for a routing decision, and a string for a worker."""
    generator = random.Random(0)
    for _ in range(TURN_COUNT):
        for name in (*WORKER_NAMES, "FINISH"):
            yield {"reasoning": "It is their turn.", "next": name, "instructions": f"Cover item {generator.random()}."}
            if name != "FINISH":
                yield " ".join(generator.randbytes(3).hex() for _ in range(REPLY_WORD_COUNT))


def run_session(**options):
    flow, usage = load(build_team(*WORKER_NAMES).to_export(), db=":memory:", **options), Usage()
    for index in range(TURN_COUNT):
        usage.add(flow.run(f"Write section {index}.", session="ada").usage)
    return usage


def measure_automatic_caching():
    """Return the raw and the billed input tokens under OpenAI's rules.

    The longest prefix that an earlier request shares is cached from 1,024 tokens, in blocks of 128, at a tenth of the
    price. `OPENAI_API_KEY` must be set.
    """
    replies = generate_session_replies()
    rules = ({"times": 1, "text" if isinstance(reply, str) else "data": reply} for reply in replies)
    with ScriptedModel(*rules) as model:
        run_session(settings=Settings(hosts={"api.openai.com": model.url.removesuffix("/v1")}))
    prompts = [json.dumps([request.get("tools"), request["messages"]]) for request in model.requests]
    raw_tokens = cached_tokens = 0
    for index, prompt in enumerate(prompts):
        shared_lengths = (len(os.path.commonprefix([prompt, earlier])) for earlier in prompts[:index])  # noqa: RUF071
        shared_tokens = max(shared_lengths, default=0) // CHARACTERS_PER_TOKEN
        raw_tokens += len(prompt) // CHARACTERS_PER_TOKEN
        cached_tokens += shared_tokens // 128 * 128 if shared_tokens >= 1024 else 0
    return raw_tokens, round(raw_tokens - cached_tokens * 0.9)


class AnthropicCache:
    """Answers Messages API requests with `replies`, and reports usage under Anthropic's rules for prompt caching.

    An entry is written only at a marked block, and only for a prefix of at least `min_tokens`. A marker finds an entry
    at its own block or at one of the 19 before it. A prefix consists of the tools, the system prompt and the messages.
    """

    def __init__(self, replies, min_tokens):
        self._replies, self._min_tokens, self._entries = iter(replies), min_tokens, set()

    def __call__(self, request):
        body, reply = request.json, next(self._replies)
        if isinstance(reply, str):
            block = {"type": "text", "text": reply}
        else:
            block = {"type": "tool_use", "id": "toolu_1", "name": body["tools"][0]["name"], "input": reply}
        usage = self._compute_usage(body) | {"output_tokens": len(json.dumps(reply)) // CHARACTERS_PER_TOKEN}
        head = {"id": "m", "type": "message", "role": "assistant", "model": body["model"]}
        return head | {"content": [block], "stop_reason": "end_turn", "usage": usage}

    def _compute_usage(self, body):
        blocks = [dict(tool) for tool in body.get("tools", ())]
        for message in [{"role": "system", "content": body.get("system", [])}, *body["messages"]]:
            content = message["content"]
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            blocks += [part | {"role": message["role"]} for part in parts]
        markers = [index for index, block in enumerate(blocks) if block.pop("cache_control", None)]
        prefixes = list(accumulate(json.dumps(block, sort_keys=True) for block in blocks))
        tokens = [len(prefix) // CHARACTERS_PER_TOKEN for prefix in prefixes]
        searched = {index for marker in markers for index in range(max(marker - 19, 0), marker + 1)}
        read_tokens = max((tokens[index] for index in searched if prefixes[index] in self._entries), default=0)
        written = [index for index in markers if tokens[index] >= self._min_tokens]
        self._entries.update(prefixes[index] for index in written)
        write_tokens = max([read_tokens, *(tokens[index] for index in written)]) - read_tokens
        return {
            "input_tokens": tokens[-1] - read_tokens - write_tokens,
            "cache_read_input_tokens": read_tokens,
            "cache_creation_input_tokens": write_tokens,
        }


def measure_anthropic_session(model_name, min_tokens, *, cache_markers=None):
    """Return the session's usage on `model_name`. `ANTHROPIC_API_KEY` must be set."""
    with serve_vendor() as vendor:
        vendor.RequestHandlerClass = type("Handler", (vendor.RequestHandlerClass,), {"protocol_version": "HTTP/1.0"})
        vendor.set_responses(AnthropicCache(generate_session_replies(), min_tokens))
        options = {model_name: {"cache_markers": cache_markers}}
        settings = vendor.build_host_settings("api.anthropic.com", model_options=options)
        return run_session(settings=settings, model=f"anthropic:{model_name}")
