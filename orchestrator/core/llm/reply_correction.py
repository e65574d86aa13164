"""Request a reply again, with the reason, until it is valid."""

from collections.abc import Awaitable, Callable, Sequence

from orchestrator.core.types.errors import InvalidReplyError
from orchestrator.core.types.messages import Message


async def request_valid_reply[T](
    messages: Sequence[Message],
    *,
    request_reply: Callable[[Sequence[Message]], Awaitable[Message]],
    parse_reply: Callable[[Message], Awaitable[T]],
    build_correction: Callable[[Message, str], Sequence[Message]],
    create_error: Callable[[str], InvalidReplyError],
    max_attempts: int,
) -> T:
    """Return the value of the first reply for which `parse_reply` raises no `ValueError`.

    `build_correction` receives an invalid reply and the error's text, and returns the messages to append for the next
    attempt. After `max_attempts` invalid replies, the result of `create_error` for the last error's text is raised.
    """
    for _ in range(max_attempts):
        reply = await request_reply(messages)
        try:
            return await parse_reply(reply)
        except ValueError as error:
            reason = str(error)
        messages = [*messages, *build_correction(reply, reason)]
    raise create_error(reason)
