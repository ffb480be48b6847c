"""Cuts a forward request into the frames of a stream, and joins those of its reply. No I/O."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from moegate.client import arrays
from moegate.client.errors import error_for_number
from moegate.v1 import router_pb2

# The value of a routing option. None leaves it unset.
Option = float | str | None

_CHUNK_BYTES = 1 << 20
# A stream carries one request at a time, so every request can have the same id.
_REQUEST_ID = 1


def set_options(message: router_pb2.RoutingOptions, options: Mapping[str, Option]) -> None:
    """Copies routing options into the message. Raises for a wrong name or type."""
    known = message.DESCRIPTOR.fields_by_name
    for name, value in options.items():
        if name not in known:
            raise TypeError(f"unknown routing option {name!r}; the options are {', '.join(known)}")
        try:
            if value is not None:
                setattr(message, name, value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"routing option {name} cannot be {value!r}: {error}") from None


class RequestFrames:
    """One forward request, which may be sent more than once. See `Client.forward` for arguments.

    Attributes:
        message, payload: the ForwardRequest, and apart from it the bytes of its hidden states.
        is_chunked: whether it takes more than one frame.
    """

    def __init__(
        self,
        layer: str | int,
        hidden_states: Any,
        side_tensors: Mapping[str, Any],
        options: Mapping[str, Option],
        return_routing: bool,
        return_stats: bool,
        request_id: str,
        checkpoint_id: str,
    ) -> None:
        self._first = router_pb2.ForwardStreamRequest()
        self.message = request = self._first.message
        request.layer = str(layer)
        request.return_routing = return_routing
        request.return_stats = return_stats
        request.request_id = request_id
        request.checkpoint_id = checkpoint_id
        if options:
            set_options(request.options, options)
        for name, array in side_tensors.items():
            if array is not None:
                message = getattr(request, name)
                message.data = arrays.encode(array, message).tobytes()
        self.payload = arrays.encode(hidden_states, request.hidden_states)
        self.is_chunked = len(self.payload) > _CHUNK_BYTES

    def serialize(self, expiry: float) -> Iterator[bytes]:
        """Yields the frames. `expiry` is the deadline, by `time.monotonic`, or infinity."""
        self.message.hidden_states.data = self.payload[:_CHUNK_BYTES].tobytes()
        self._first.frame.request_id = _REQUEST_ID
        self._first.frame.total_bytes = len(self.payload)
        if expiry < math.inf:
            micros = math.ceil((expiry - time.monotonic()) * 1e6)
            self._first.frame.time_left_micros = max(1, micros)
        yield self._first.SerializeToString()
        for offset in range(_CHUNK_BYTES, len(self.payload), _CHUNK_BYTES):
            envelope = router_pb2.ForwardStreamRequest()
            envelope.frame.request_id = _REQUEST_ID
            envelope.frame.offset = offset
            envelope.frame.data = self.payload[offset : offset + _CHUNK_BYTES].tobytes()
            yield envelope.SerializeToString()


class RawReply(NamedTuple):
    """A response, and all the bytes of its output, of which the message may hold only the start."""

    response: router_pb2.ForwardResponse
    output: arrays.Buffer


class ReplyAssembler:
    """Joins the frames of one reply."""

    def add(self, serialized: bytes) -> RawReply | None:
        """Returns the reply once it is whole. Raises MoegateError if the router sent an error."""
        envelope = router_pb2.ForwardStreamResponse.FromString(serialized)
        frame = envelope.frame
        if frame.status_code:
            raise error_for_number(frame.status_code, frame.status_message)
        if envelope.HasField("message"):
            self._response = envelope.message
            data = self._response.output.data
            if frame.total_bytes <= len(data):
                return RawReply(self._response, bytearray(data))
            self._output = np.empty(frame.total_bytes, np.uint8)
        else:
            data = frame.data
        end = frame.offset + len(data)
        self._output.data[frame.offset : end] = data
        return RawReply(self._response, self._output) if end == len(self._output) else None
