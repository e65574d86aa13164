"""The differences between a live run and a dry run. `load` and `upsert` inject one policy through `Environment`."""

from collections.abc import Awaitable, Callable, Iterable


class ExecutionPolicy:
    """The policy of a live run: call external services, keep real values, and raise every error."""

    def call_service[T](self, service: Callable[[], T], *, stub: Callable[[], T] | None) -> T:
        """Call `service`, which depends on an external system, or its `stub`. Without a stub, `service` always runs."""
        return service()

    async def await_service[T](self, service: Callable[[], Awaitable[T]], *, stub: Callable[[], T]) -> T:
        """Await the asynchronous `service`, or call its synchronous `stub`."""
        return await service()

    def list_external[T](self, find_resources: Callable[[], Iterable[T]]) -> list[T]:
        """Return those of the external resources from `find_resources` that runs use."""
        return list(find_resources())

    def list_stubbed[T](self, find_unavailable: Callable[[], Iterable[T]]) -> list[T]:
        """Return those of the dependencies from `find_unavailable` that the caller must replace with stubs."""
        return []

    def get_loop_limit[N: float](self, limit: N, *, stub_limit: N) -> N:
        """Return a loop's limit. Stubs may never satisfy its exit condition, so they get `stub_limit`."""
        return limit

    def substitute_value[T](self, value: T, sample: T) -> T:
        """Return `value`, or `sample` if `value` is unusable with stubs."""
        return value

    def tolerate_error(
        self, error: Exception, notify: Callable[[str], object] = lambda _: None, notice: str = ""
    ) -> None:
        """Raise `error`, unless a stub may have caused it. In that case pass `notice` to `notify`."""
        raise error

    def is_stub_output(self, value: object) -> bool:
        """Return whether `value` is a stub's text. It may have crossed the sandbox, so it has no special type."""
        return False


class StubPolicy(ExecutionPolicy):
    """The policy of a dry run: call stubs, end loops early, and continue where a stub's output is unusable."""

    def call_service[T](self, service: Callable[[], T], *, stub: Callable[[], T] | None) -> T:
        return (stub or service)()

    async def await_service[T](self, service: Callable[[], Awaitable[T]], *, stub: Callable[[], T]) -> T:
        return stub()

    def list_external[T](self, find_resources: Callable[[], Iterable[T]]) -> list[T]:
        return []

    def list_stubbed[T](self, find_unavailable: Callable[[], Iterable[T]]) -> list[T]:
        return list(find_unavailable())

    def get_loop_limit[N: float](self, limit: N, *, stub_limit: N) -> N:
        return stub_limit

    def substitute_value[T](self, value: T, sample: T) -> T:
        return sample

    def tolerate_error(
        self, error: Exception, notify: Callable[[str], object] = lambda _: None, notice: str = ""
    ) -> None:
        notify(notice)

    def is_stub_output(self, value: object) -> bool:
        return str(value).startswith("[Dry run")
