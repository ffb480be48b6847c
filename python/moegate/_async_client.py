"""The asyncio client."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc

from moegate import _channel
from moegate._errors import UnavailableError, from_grpc, timed_out
from moegate._forward import Array, Exchange, Option, Reply
from moegate.v1 import router_pb2, router_pb2_grpc

Result = TypeVar("Result")


class _Connection:
    """A channel and its open streams, each of which carries one call at a time."""

    def __init__(self, address: str, access: _channel.Access) -> None:
        self.loop = asyncio.get_running_loop()
        self.channel, self.metadata = access.open(address, grpc.aio)
        self.stub: Any = router_pb2_grpc.RouterStub(self.channel)
        self.expiry = time.monotonic() + _channel.CONNECTION_SECONDS
        self.calls = 0
        self._idle: list[Any] = []

    async def run(self, exchange: Exchange[Array]) -> Reply[Array]:
        stream = self._idle.pop() if self._idle else self.stub.ForwardStream(metadata=self.metadata)
        try:
            # A stream that has ended refuses writes, and gives the cause when it is read.
            with contextlib.suppress(asyncio.InvalidStateError, grpc.RpcError):
                for frame in exchange.frames():
                    await stream.write(frame)
            while (reply := exchange.receive(await stream.read())) is None:
                pass
        except BaseException:
            stream.cancel()
            raise
        self._idle.append(stream)
        return reply


class AsyncClient(_channel.Settings):
    """`Client` for asyncio, with the same arguments. Any number of tasks may share it.

    Cancelling a task cancels its call. Close it before its event loop ends.
    """

    _connection: _Connection | None = None

    async def forward(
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
        """See `Client.forward`."""
        tensors = {"mask": mask, "modality": modality, "expert_ids": expert_ids, "weights": weights}
        timeout = self._timeout_for(timeout)
        exchange = Exchange(
            layer,
            hidden_states,
            tensors,
            options,
            return_routing,
            return_stats,
            request_id,
            self.checkpoint_id,
            timeout,
        )
        return await self._call(lambda connection: connection.run(exchange), timeout)

    async def describe(self, *, timeout: float | None = None) -> router_pb2.DescribeResponse:
        """See `Client.describe`."""
        request = router_pb2.DescribeRequest()
        timeout = self._timeout_for(timeout)
        return await self._call(
            lambda connection: connection.stub.Describe(request, metadata=connection.metadata),
            timeout,
        )

    async def close(self) -> None:
        """Closes the streams. Calls in flight still finish, and a later one would connect again."""
        connection, self._connection = self._connection, None
        if connection is not None and connection.calls == 0:
            await connection.channel.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _call(
        self, attempt: Callable[[_Connection], Awaitable[Result]], timeout: float | None
    ) -> Result:
        limit = None if timeout is None else timeout + _channel.GRACE_SECONDS
        try:
            return await asyncio.wait_for(self._call_twice(attempt), limit)
        except asyncio.TimeoutError:
            raise timed_out(self.address, timeout) from None

    async def _call_twice(self, attempt: Callable[[_Connection], Awaitable[Result]]) -> Result:
        """See `Client._call`."""
        for _ in range(2):
            if self._connection is not None and time.monotonic() > self._connection.expiry:
                await self.close()
            if self._connection is None or self._connection.loop is not asyncio.get_running_loop():
                self._connection = _Connection(self.address, self.access)
            connection = self._connection
            connection.calls += 1
            try:
                return await attempt(connection)
            except (UnavailableError, grpc.RpcError) as cause:
                error = (
                    cause if isinstance(cause, UnavailableError) else from_grpc(self.address, cause)
                )
                if not isinstance(error, UnavailableError):
                    raise error from None
                if connection is self._connection:
                    self._connection = None
            finally:
                connection.calls -= 1
                if connection.calls == 0 and connection is not self._connection:
                    await connection.channel.close()
        raise error
