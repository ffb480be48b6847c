"""The asyncio client."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

import grpc

from moegate import _channel
from moegate._errors import MoegateError, UnavailableError, as_error, timed_out
from moegate._forward import Array, Exchange, Option, Reply
from moegate.v1 import router_pb2, router_pb2_grpc

Result = TypeVar("Result")
# Given a connection, and the seconds left.
Attempt = Callable[["_Connection", float | None], Awaitable[Result]]


class _Connection:
    """A channel and its open streams, each of which carries one call at a time."""

    def __init__(self, address: str, access: _channel.Access) -> None:
        self.loop = asyncio.get_running_loop()
        self.channel, self.metadata = access.open(address, grpc.aio)
        self.stub: Any = router_pb2_grpc.RouterStub(self.channel)
        self.expiry = time.monotonic() + _channel.CONNECTION_SECONDS
        self.calls = 0
        self._idle: list[Any] = []

    async def run(self, exchange: Exchange[Array], time_left: float | None) -> Reply[Array]:
        stream = self._idle.pop() if self._idle else self.stub.ForwardStream(metadata=self.metadata)
        try:
            # A stream that has ended refuses writes, and gives the cause when it is read.
            with contextlib.suppress(asyncio.InvalidStateError, grpc.RpcError):
                for frame in exchange.frames(time_left):
                    await stream.write(frame)
            while (reply := exchange.receive(await stream.read())) is None:
                pass
        except BaseException as error:
            stream.cancel()
            if isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.INTERNAL:
                # A write that fails hides why the stream ended, such as a wrong token.
                await self.stub.Describe(router_pb2.DescribeRequest(), metadata=self.metadata)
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
        return await self._call(lambda connection, left: connection.run(exchange, left), timeout)

    async def describe(self, *, timeout: float | None = None) -> router_pb2.DescribeResponse:
        """See `Client.describe`."""
        request = router_pb2.DescribeRequest()
        return cast(
            router_pb2.DescribeResponse, await self._call_unary("Describe", request, timeout)
        )

    async def identify(
        self, layer: str | int, *, timeout: float | None = None
    ) -> router_pb2.IdentifyResponse:
        """See `Client.identify`."""
        request = router_pb2.IdentifyRequest(layer=str(layer))
        return cast(
            router_pb2.IdentifyResponse, await self._call_unary("Identify", request, timeout)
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

    async def _call_unary(self, method: str, request: object, timeout: float | None) -> Any:
        return await self._call(
            lambda connection, _: getattr(connection.stub, method)(
                request, metadata=connection.metadata
            ),
            timeout,
        )

    async def _call(self, attempt: Attempt[Result], timeout: float | None) -> Result:
        timeout = self._timeout_for(timeout)
        if timeout is None:
            return await self._call_twice(attempt, None)
        try:
            return await asyncio.wait_for(
                self._call_twice(attempt, time.monotonic() + timeout),
                timeout + _channel.GRACE_SECONDS,
            )
        except MoegateError:  # the router's own report of a deadline is a TimeoutError too
            raise
        except asyncio.TimeoutError:
            raise timed_out(self.address, timeout) from None

    async def _call_twice(self, attempt: Attempt[Result], deadline: float | None) -> Result:
        """See `Client._call`."""
        for _ in range(2):
            if self._connection is not None and time.monotonic() > self._connection.expiry:
                await self.close()
            if self._connection is None or self._connection.loop is not asyncio.get_running_loop():
                self._connection = _Connection(self.address, self.access)
            connection = self._connection
            connection.calls += 1
            try:
                return await attempt(
                    connection, None if deadline is None else deadline - time.monotonic()
                )
            except (UnavailableError, grpc.RpcError) as cause:
                error = as_error(self.address, cause)
                if not isinstance(error, UnavailableError):
                    raise error from None
                if connection is self._connection:
                    self._connection = None
            finally:
                connection.calls -= 1
                if connection.calls == 0 and connection is not self._connection:
                    await connection.channel.close()
        raise error
