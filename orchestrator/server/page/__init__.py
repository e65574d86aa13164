"""The page at `/`, which shows a flow's canvas and run status beside a chat. See docs/page.md."""

from fastapi import APIRouter

from orchestrator.server.page import debugging, routes, static_files

router = APIRouter(include_in_schema=False)
router.include_router(static_files.router)
router.include_router(routes.router)
router.include_router(debugging.router)
