import asyncio
import gc
import subprocess
import sys
import weakref

import pytest

from orchestrator.core.http.pool import get_shared_session
from tests.support.scripted_model import ScriptedModel


async def test_loop_has_one_session_per_name():
    assert await get_shared_session() is await get_shared_session()
    assert await get_shared_session("other") is not await get_shared_session()
    assert (await get_shared_session()).connector.limit == 0


@pytest.mark.slow
def test_session_closes_with_loop_and_does_not_retain_it():
    async def send_request(url):
        async with (await get_shared_session()).post(f"{url}/embeddings", json={"input": "a"}) as response:
            await response.read()
        return await get_shared_session(), weakref.ref(asyncio.get_running_loop())

    with ScriptedModel() as model:
        session, loop = asyncio.run(send_request(model.url))
    assert model.embedded == ["a"]
    assert session.closed
    del session
    gc.collect()
    assert loop() is None


def test_session_of_manually_closed_loop_is_released():
    loop = asyncio.new_event_loop()
    abandoned = loop.run_until_complete(get_shared_session())
    loop.close()
    asyncio.run(get_shared_session())
    assert abandoned.closed


@pytest.mark.slow
def test_importing_the_pool_does_not_import_aiohttp():
    code = "import sys, orchestrator.core.http.pool; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
