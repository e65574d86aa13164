"""The asynchronous mode of a webhook, which responds at once and sends the outcome to a callback URL."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from starlette.types import Receive, Scope, Send

from orchestrator.apis.flowise import webhooks
from orchestrator.apis.flowise.prediction import build_prediction_response
from orchestrator.core.http.host_access import create_http_client
from orchestrator.core.http.retry import compute_backoff
from orchestrator.core.types.errors import OrchestratorError
from orchestrator.core.types.json_codec import encode_json
from orchestrator.core.types.result import Result
from orchestrator.core.types.webhook import WebhookTrigger
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import ApiError
from orchestrator.server.executor import create_aborted_error
from orchestrator.server.http_turn import HttpTurn

log = logging.getLogger("orchestrator.server")
_CALLBACK_ATTEMPTS, _CALLBACK_TIMEOUT_SECONDS = 3, 10


class AcceptedResponse(JsonResponse):
    """Responds with 202 once the turn has a run slot, and then awaits the turn, so that a shutdown waits for it."""

    def __init__(self, turn: HttpTurn, trigger: WebhookTrigger, *, is_dry_run: bool) -> None:
        super().__init__({"chatId": turn.request.chat_id, "status": "PROCESSING"}, 202)
        self._turn = replace(turn, receive=asyncio.Future)  # The client disconnects while the turn runs.
        self._trigger, self._is_dry_run = trigger, is_dry_run

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._turn.start_task(None, tokens=False) as task:
            await super().__call__(scope, receive, send)
            await asyncio.wait([task])
        fields = self._describe_outcome(task)
        if self._trigger.callback_url and not self._is_dry_run:
            await self._send_callback(encode_json(fields | {"chatId": self._turn.request.chat_id}))

    def _describe_outcome(self, task: asyncio.Task[Result]) -> dict[str, Any]:
        if error := create_aborted_error() if task.cancelled() else task.exception():
            return {"status": "ERROR", "error": str(ApiError.from_exception(error))}
        response = build_prediction_response(self._turn.flow, self._turn.request, task.result())
        return webhooks.build_callback_fields(response)

    async def _send_callback(self, body: bytes) -> None:
        flow, url, secret = self._turn.flow, self._trigger.callback_url, self._trigger.callback_secret
        client = create_http_client(flow.environment, url)
        signature = f"sha256={webhooks.compute_signature(secret, body)}" if secret else None
        headers = {"Content-Type": "application/json", "X-Flowise-Signature": signature}
        for attempt in range(1, _CALLBACK_ATTEMPTS + 1):
            try:
                response = await client.request(
                    "POST", url, headers=headers, body=body, timeout=_CALLBACK_TIMEOUT_SECONDS
                )
                response.raise_for_status()
            except OrchestratorError as error:
                log.warning(
                    "Attempt %d of the webhook's callback failed: %s", attempt, error, extra={"flow": flow.name}
                )
                await asyncio.sleep(compute_backoff(attempt - 1) if attempt < _CALLBACK_ATTEMPTS else 0)
            else:
                return
