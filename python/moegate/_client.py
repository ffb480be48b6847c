"""The blocking client."""

import contextvars
import itertools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import grpc

from moegate import _channel
from moegate._errors import UnavailableError, as_error, timed_out
from moegate._forward import Array, Exchange, Option, Reply
from moegate.v1 import router_pb2, router_pb2_grpc

Result = TypeVar("Result")


class _Stream:
    """One ForwardStream, which carries one call at a time.

    The calling thread reads its own reply. Sharing a stream would put another
    thread, and its wake-up, into every call.
    """

    def __init__(self, stub: Any, metadata: object) -> None:
        self._outgoing: queue.SimpleQueue[Iterator[Any] | None] = queue.SimpleQueue()
        # gRPC's thread would copy the caller's context, and might free its tensors at exit.
        self._call = contextvars.Context().run(
            stub.ForwardStream,
            itertools.chain.from_iterable(iter(self._outgoing.get, None)),
            metadata=metadata,
        )

    def run(self, exchange: Exchange[Array], time_left: float | None) -> Reply[Array]:
        self._outgoing.put(exchange.frames(time_left))
        while (reply := exchange.receive(next(self._call))) is None:
            pass
        return reply

    def close(self) -> None:
        self._call.cancel()
        self._outgoing.put(None)


class _Connection:
    """A channel and its open streams. Thread-safe."""

    def __init__(self, address: str, access: _channel.Access) -> None:
        channel, self.metadata = access.open(address, grpc)
        self.stub: Any = router_pb2_grpc.RouterStub(channel)
        self.expiry = time.monotonic() + _channel.CONNECTION_SECONDS
        self.pid = os.getpid()
        self._idle: queue.SimpleQueue[_Stream] = queue.SimpleQueue()
        self._deadlines: dict[_Stream, float] = {}
        self._watchdog: threading.Thread | None = None
        self._closed = False
        self._lock = threading.Lock()

    def run(self, exchange: Exchange[Array], time_left: float | None) -> Reply[Array]:
        try:
            stream = self._idle.get_nowait()
        except queue.Empty:
            stream = _Stream(self.stub, self.metadata)
        if time_left is not None:
            self._watch(stream, time.monotonic() + time_left)
        try:
            reply = stream.run(exchange, time_left)
        except BaseException:
            stream.close()  # which cancels the call
            raise
        finally:
            self._deadlines.pop(stream, None)
        self._idle.put(stream)
        if self._closed:
            self.close()
        return reply

    def close(self) -> None:
        """Calls in flight still finish."""
        self._closed = True
        if self.pid != os.getpid():
            return
        try:
            while True:
                self._idle.get_nowait().close()
        except queue.Empty:
            pass

    def _watch(self, stream: _Stream, deadline: float) -> None:
        with self._lock:
            self._deadlines[stream] = deadline
            if self._watchdog is None:
                self._watchdog = threading.Thread(target=self._close_late_streams, daemon=True)
                self._watchdog.start()

    def _close_late_streams(self) -> None:
        """The router enforces deadlines, so this matters only when it is frozen."""
        quiet_rounds = 0
        while True:
            time.sleep(_channel.GRACE_SECONDS)
            with self._lock:
                deadlines = self._deadlines.copy()
                quiet_rounds = 0 if deadlines else quiet_rounds + 1
                if quiet_rounds > 20:
                    self._watchdog = None
                    return
            for stream, deadline in deadlines.items():
                if time.monotonic() > deadline + _channel.GRACE_SECONDS:
                    stream.close()


class Client(_channel.Settings):
    """Calls a router over streams that stay open, and reconnects when they break.

    Any number of threads may share it. It connects on first use.

    Args:
        address: the router's HOST:PORT.
        timeout: seconds allowed for each call that does not give its own. None is no limit.
        checkpoint_id: if set, `forward` fails unless the router serves this checkpoint.
        access: certificates and a token, for a router that needs them.
    """

    _connection: _Connection | None = None
    _close_connection: Callable[[], object] | None = None

    def forward(
        self,
        layer: str | int,
        hidden_states: Array,
        *,
        mask: Any = None,
        modality: Any = None,
        expert_ids: Any = None,
        weights: Any = None,
        return_routing: bool = True,
        return_stats: bool = False,
        request_id: str = "",
        timeout: float | None = None,
        **options: Option,
    ) -> Reply[Array]:
        """Runs one MoE layer.

        Args:
            layer: its index in the model.
            hidden_states: [tokens, hidden] or [sequences, length, hidden], in float32, float16
                or bfloat16; a torch tensor on any device, or a NumPy array.
            mask: one value for each token. 0 marks padding, which comes back as zeros.
            modality: an integer for each token, if the checkpoint has modalities.
            expert_ids: with `weights`, the caller's routing in place of the gate's.
            weights: see `expert_ids`.
            return_routing: whether the reply has `expert_ids` and `weights`.
            return_stats: whether it has `stats`.
            request_id: names the call in the servers' logs. By default the router makes one up.
            timeout: seconds allowed.
            **options: routing options, such as `top_k` and `capacity_factor`.
        """
        tensors = {"mask": mask, "modality": modality, "expert_ids": expert_ids, "weights": weights}
        exchange = Exchange(
            layer,
            hidden_states,
            tensors,
            options,
            return_routing,
            return_stats,
            request_id,
            self.checkpoint_id,
        )
        return self._call(lambda connection, left: connection.run(exchange, left), timeout)

    def describe(self, *, timeout: float | None = None) -> router_pb2.DescribeResponse:
        """The router's layers, services, coverage and load."""
        request = router_pb2.DescribeRequest()
        return cast(router_pb2.DescribeResponse, self._call_unary("Describe", request, timeout))

    def identify(
        self, layer: str | int, *, timeout: float | None = None
    ) -> router_pb2.IdentifyResponse:
        """What is needed to check a layer against a copy of the checkpoint."""
        request = router_pb2.IdentifyRequest(layer=str(layer))
        return cast(router_pb2.IdentifyResponse, self._call_unary("Identify", request, timeout))

    def close(self) -> None:
        """Closes the streams. A later call would connect again."""
        with self._lock:
            self._connection = None
            if self._close_connection is not None:
                self._close_connection()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call_unary(self, method: str, request: object, timeout: float | None) -> Any:
        return self._call(
            lambda connection, left: getattr(connection.stub, method)(
                request, left, connection.metadata
            ),
            timeout,
        )

    def _connect(self) -> _Connection:
        connection = self._connection
        if connection is not None and connection.pid != os.getpid():
            raise RuntimeError(
                "gRPC does not survive a fork: start processes with the spawn method"
            )
        with self._lock:
            if self._connection is None or time.monotonic() > self._connection.expiry:
                self.close()
                self._connection = _Connection(self.address, self.access)
                self._close_connection = weakref.finalize(self, self._connection.close)
            return self._connection

    def _call(
        self, attempt: Callable[[_Connection, float | None], Result], timeout: float | None
    ) -> Result:
        """Calls change nothing, so one that is unavailable gets a second try, newly connected."""
        timeout = self._timeout_for(timeout)
        timeout = None if timeout is None else min(timeout, 1e8)
        start, time_left, retried = time.monotonic(), timeout, False
        while True:
            connection = self._connect()
            try:
                return attempt(connection, time_left)
            except (UnavailableError, grpc.RpcError) as cause:
                error = as_error(self.address, cause)
            if timeout is not None and (time_left := start + timeout - time.monotonic()) <= 0:
                raise timed_out(self.address, timeout)
            with self._lock:
                if isinstance(error, UnavailableError) and connection is self._connection:
                    self.close()
            if retried or not isinstance(error, UnavailableError):
                raise error
            retried = True
