"""These utilities run benchmark jobs interleaved in separate processes, and format their results."""

import asyncio
import contextlib
import gc
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean
from typing import NamedTuple

import psutil

ROUND_COUNT = 12


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list]

    def to_markdown(self):
        def format_row(cells):
            return "| " + " | ".join(map(_format_cell, cells)) + " |"

        separator = "|---|" + "--:|" * (len(self.columns) - 1)
        return "\n".join(
            [f"### {self.title}", "", format_row(self.columns), separator, *map(format_row, self.rows), ""]
        )


def _format_cell(cell):
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
    return "-" if cell is None else str(cell)


def format_ratio(ratio, minimum=None, maximum=None):
    """Format `ratio`, and state whether it meets `minimum` or `maximum` if one is set."""
    if minimum is None and maximum is None:
        return f"{ratio:.1f}x"
    target_met = ratio >= minimum if maximum is None else ratio <= maximum
    return (
        f"{ratio:.2f}x ({'met' if target_met else 'MISSED'}: {f'≥ {minimum}' if maximum is None else f'≤ {maximum}'})"
    )


def build_environment(model_url, directory):
    return {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "scripted", "XDG_CACHE_HOME": directory}


def run_interleaved(model_url, jobs, round_count=ROUND_COUNT):
    """Return the mean sample of each of `jobs` over `round_count` rounds, after one warm-up round.

    A job is `(function, *arguments)`. The async generator `function(directory, *arguments)` runs in a separate process
    and yields a number, or a list of numbers, per round. Interleaving spreads drift in CPU speed across all jobs.
    """
    with contextlib.ExitStack() as stack:
        samplers = [stack.enter_context(_start_job(model_url, *job)) for job in jobs]
        _warm_up, *samples = ([collect_sample() for collect_sample in samplers] for _ in range(1 + round_count))
    return [_compute_mean(job_samples) for job_samples in zip(*samples, strict=True)]


def _compute_mean(samples):
    return [*map(fmean, zip(*samples, strict=True))] if isinstance(samples[0], list) else fmean(samples)


@contextlib.contextmanager
def _start_job(model_url, function, *arguments):
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(_JobRunner.start_job, model_url, directory, function, arguments).result()
        try:
            yield lambda: pool.submit(_JobRunner.collect_sample).result()
        finally:
            pool.submit(_JobRunner.stop_job).result()


class _JobRunner:
    """This class holds a child process's job and event loop between rounds."""

    is_warm = False

    @classmethod
    def start_job(cls, model_url, directory, function, arguments):
        os.environ |= build_environment(model_url, directory)
        cls.loop, cls.job = asyncio.new_event_loop(), function(directory, *arguments)

    @classmethod
    def collect_sample(cls):
        sample = cls.loop.run_until_complete(anext(cls.job))
        if not cls.is_warm:  # The objects of the imports would otherwise cause one full collection in some round.
            cls.is_warm = True
            gc.collect()
        return sample

    @classmethod
    def stop_job(cls):
        cls.loop.run_until_complete(cls.job.aclose())
        cls.loop.run_until_complete(cls.loop.shutdown_asyncgens())


def get_cpu_seconds(pid=None):
    """Return the CPU seconds of process `pid` (by default this one) and its children, such as the sandbox."""
    process = psutil.Process(pid)
    process_seconds = time.process_time() if pid is None else sum(process.cpu_times()[:2])
    return process_seconds + _get_children_seconds(process)


def _get_children_seconds(process):
    return sum(sum(child.cpu_times()[:2]) for child in process.children(recursive=True))


async def run_concurrently(run, count, concurrency):
    """Await `run()` `count` times, with at most `concurrency` calls in flight."""
    numbers = iter(range(count))

    async def run_worker():
        for _ in numbers:
            await run()

    await asyncio.gather(*(run_worker() for _ in range(concurrency)))


async def measure_cpu_ms(run, count, concurrency=1):
    """Return the mean CPU milliseconds of `count` calls of `run`."""
    # Listing the child processes takes milliseconds, so it is outside the measured interval.
    children_seconds, own_seconds = _get_children_seconds(psutil.Process()), time.process_time()
    await run_concurrently(run, count, concurrency)
    seconds = time.process_time() - own_seconds + _get_children_seconds(psutil.Process()) - children_seconds
    return seconds / count * 1000


def require_correct(condition, actual):
    """Raise `RuntimeError`, quoting `actual`, if `condition` is false."""
    if not condition:
        raise RuntimeError(f"The benchmark produced an incorrect result: {str(actual)[:300]}")
