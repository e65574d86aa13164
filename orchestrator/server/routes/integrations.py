"""The router for the parts of Flowise's API that integrations and the chat widget call besides predictions."""

from fastapi import APIRouter

from orchestrator.server.routes import definitions, document_stores, executions, leads, omitted, speech, stats, webhooks

router = APIRouter()
# `omitted` is last, because it matches the other methods and paths of the same resources.
for _routes in (webhooks, leads, speech, definitions, executions, stats, document_stores, omitted):
    router.include_router(_routes.router)
