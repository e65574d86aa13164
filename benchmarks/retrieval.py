"""These benchmarks check that the cost of a FAISS upsert and of a search grows at most linearly with the data."""

import os
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import flows, model_server
from benchmarks.measurement import Table, format_ratio, measure_cpu_ms, require_correct, run_interleaved

CHUNK_COUNTS = (1000, 10_000)


async def _sample_costs(directory, chunk_count):
    """Yield the CPU milliseconds of a first upsert, of an unchanged upsert and of one question."""
    from orchestrator import Settings, load
    from orchestrator.upsert import aupsert

    export, expected_passage = flows.build_retrieval(chunk_count, "faiss", basePath="index"), flows.build_passages(8)[7]

    async def upsert_documents(settings, count_key):
        require_correct((result := await aupsert(export, settings=settings))[count_key] == chunk_count, result)

    async def send_question(flow):
        sources = (await flow.arun(expected_passage)).sources
        require_correct(expected_passage in [source.text for source in sources], sources)

    for number in count():
        os.environ["XDG_CACHE_HOME"] = f"{directory}/cache{number}"  # The embedding cache starts empty.
        settings = Settings(folder=Path(directory), files={"index": f"index{number}"})
        costs = [
            await measure_cpu_ms(partial(upsert_documents, settings, count_key), 1)
            for count_key in ("numAdded", "numSkipped")
        ]
        await send_question(flow := load(export, settings=settings))
        yield [*costs, await measure_cpu_ms(partial(send_question, flow), 50)]


def measure_retrieval():
    with model_server.start_model_server() as url:
        small_costs, large_costs = run_interleaved(url, [(_sample_costs, size) for size in CHUNK_COUNTS])
    names = ["Upsert", "Upsert again, unchanged", "One question"]
    # The maximum ratio is the tenfold growth of the data, plus 10% for noise.
    rows = [
        [name, small_cost, large_cost, format_ratio(large_cost / small_cost, maximum=11)]
        for name, small_cost, large_cost in zip(names, small_costs, large_costs, strict=True)
    ]
    return Table(
        "CPU ms for retrieval on FAISS", ["Work", *(f"{size:,} chunks" for size in CHUNK_COUNTS), "Growth"], rows
    )
