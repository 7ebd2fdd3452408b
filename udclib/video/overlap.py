"""Running the steps of a stream at the same time, with little held between them."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

Item = TypeVar("Item")
_DEPTH = 2


def ahead(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """``items``, made on another thread while the caller works. None must not be among them."""
    with closing(items), ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(_DEPTH))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item


@contextmanager
def behind(consume: Callable[..., None]) -> Iterator[Callable[..., None]]:
    """Yield a stand-in for ``consume`` that runs it on another thread, and passes on its errors."""
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as thread:

        def submit(*arguments: object) -> None:
            if len(waiting) == _DEPTH:
                waiting.popleft().result()
            waiting.append(thread.submit(consume, *arguments))

        yield submit
        for call in waiting:
            call.result()
