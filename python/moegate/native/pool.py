"""`moegate.up`: a router and its experts in the caller's process."""

import contextlib
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import grpc
import numpy as np

from moegate.client.blocking_client import Client
from moegate.client.errors import DeadlineExceededError, error_for
from moegate.client.frames import RawReply, RequestFrames
from moegate.client.rpcs import UnaryRequest
from moegate.native import library
from moegate.v1 import router_pb2

# The address of a client whose pool does not listen.
IN_PROCESS = "in-process"
# Python handles signals between two waits of this length.
_POLL_SECONDS = 0.05


class _NativeBytes:
    """Shows memory that the compiled code owns to NumPy, and keeps it alive."""

    def __init__(self, owner: object, address: int, size: int) -> None:
        self._owner = owner
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}


def _stop(pool: object) -> None:
    with contextlib.suppress(RuntimeError):  # A forked child has no pool to stop.
        library.extension().stop(pool)


class LocalClient(Client):
    """A `Client` of a pool in this process, which `up` returns. Closing it stops the pool.

    Copies of it share the pool, and closing a copy does nothing. It cannot be pickled.

    Attributes:
        address: where the router listens, or "in-process".
        metrics_url: where the metrics are served, or None.
        computes_on_calling_thread: whether the pool is a single service on the CPU.
        pool, threads: handles for the compiled code.
    """

    _stopper: Callable[[], object] | None = None

    def __init__(self, pool: object, threads: object, timeout: float | None) -> None:
        self._extension = library.extension()
        address, metrics_url, self.computes_on_calling_thread = self._extension.summarize(pool)
        super().__init__(address or IN_PROCESS, timeout=timeout)
        self.metrics_url: str | None = metrics_url or None
        self.pool, self.threads = pool, threads
        # The pool's threads must have ended before the process runs its exit handlers.
        self._stopper = weakref.finalize(self, _stop, pool)
        self._original: LocalClient | None = None

    def scrape(self) -> str:
        """Returns the metrics of the router and the local services, in Prometheus's format."""
        return str(self._extension.scrape(self.pool), "utf-8")

    def use_team(self, run_team: int) -> None:
        """Has work that this thread starts run on OpenMP's threads. See `openmp.team_function`."""
        self._extension.use_team(self.threads, run_team)

    def close(self) -> None:
        """Fails the calls in flight, and frees the experts' memory. Later calls fail too."""
        if self._stopper is not None:
            self._stopper()

    def __enter__(self) -> "LocalClient":
        return self

    def __copy__(self) -> "LocalClient":
        copy = object.__new__(LocalClient)
        # It refers to this one, whose being freed would stop the pool.
        vars(copy).update(vars(self), _stopper=None, _original=self)
        return copy

    def __deepcopy__(self, _memo: object) -> "LocalClient":
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a pool from moegate.up lives in this process, so its client cannot be pickled; for "
            "other processes, give it a `listen` address and connect a moegate.Client"
        )

    def _call(self, request: RequestFrames | UnaryRequest, timeout: float | None) -> Any:
        if isinstance(request, UnaryRequest):
            if isinstance(request.message, router_pb2.IdentifyRequest):
                identity = self._extension.identify(self.pool, request.message.layer)
                return router_pb2.IdentifyResponse.FromString(identity)
            return router_pb2.DescribeResponse.FromString(self._extension.describe(self.pool))
        timeout = self.timeout if timeout is None else timeout
        try:
            response, *output = self._extension.forward(
                self.pool,
                request.message.SerializeToString(),
                request.payload,
                math.inf if timeout is None else timeout,
            )
        except DeadlineExceededError:
            message = f"the pool did not answer within {timeout} s"
            raise error_for(grpc.StatusCode.DEADLINE_EXCEEDED, message) from None
        data = np.asarray(_NativeBytes(*output)) if output[-1] else bytearray()
        return RawReply(router_pb2.ForwardResponse.FromString(response), data)


def _as_arguments(flags: Mapping[str, Any]) -> Iterator[bytes]:
    for name, value in flags.items():
        if value is None:
            continue
        items = value if isinstance(value, list | tuple) else [value]
        text = ",".join(
            str(item).lower() if isinstance(item, bool) else str(item) for item in items
        )
        if not text or "\0" in text:
            raise ValueError(f"{name} cannot be {value!r}")
        yield os.fsencode(f"--{name.replace('_', '-')}={text}")


def up(
    model: str | os.PathLike[str],
    *,
    threads: int | None = None,
    timeout: float | None = None,
    progress: Callable[[int, int], object] | None = None,
    **flags: Any,
) -> LocalClient:
    """Loads a model's experts into this process, and returns a client of them.

    The pool lives until the client is closed, as at the end of a `with` block, or freed.

    Args:
        model: a folder, or the id of a model in the local Hugging Face cache.
        threads: the compute threads on the CPU. By default there is one for each core.
        timeout: seconds allowed for each call that does not give its own.
        progress: called while the experts load, with the bytes so far and in all.
        **flags: those of `moegate up`, such as `devices=["cuda:0", "cpu"]` and `top_k=2`. Nothing
            listens unless `listen` or `metrics` is given. `experts` adds remote services.
    """
    extension = library.extension()
    workers = library.new_threads(threads)
    arguments = b"\0".join(_as_arguments({"model": os.fspath(model), **flags}))
    pool = extension.start_pool(arguments, bytes(library.PROGRAM), workers)
    try:
        serves = False
        while not serves:
            serves, loaded, total = extension.await_start(pool, _POLL_SECONDS)
            if progress is not None and total > 0:
                progress(loaded, total)
        return LocalClient(pool, workers, timeout)
    except BaseException:
        extension.stop(pool)
        raise
