"""The exceptions of a failed call."""

import grpc


class MoegateError(Exception):
    """A failed call. Its text is the router's message, and `code` is the gRPC status code."""

    code = grpc.StatusCode.UNKNOWN


class InvalidRequestError(MoegateError, ValueError):
    """The request is wrong, or names a layer that the model does not have."""


class UnavailableError(MoegateError, ConnectionError):
    """The router cannot be reached, or no service holds an expert that is needed."""


class DeadlineExceededError(MoegateError, TimeoutError):
    """The timeout passed."""


class CheckpointMismatchError(MoegateError):
    """The router serves other weights than the caller expects."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class RpcFailure(Exception):
    """The status of a failed RPC, as plain data. A grpc.RpcError is the live call, with a lock."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(code, details)
        self.code, self.details = code, details


_BY_CODE: dict[grpc.StatusCode, type[MoegateError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    grpc.StatusCode.NOT_FOUND: InvalidRequestError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineExceededError,
    grpc.StatusCode.FAILED_PRECONDITION: CheckpointMismatchError,
}


def error_for(code: grpc.StatusCode, message: str) -> MoegateError:
    error = _BY_CODE.get(code, MoegateError)(message)
    error.code = code
    return error


_BY_NUMBER = {code.value[0]: code for code in grpc.StatusCode}


def error_for_number(number: int, message: str) -> MoegateError:
    """Takes a status code as the router sends it. The extension module calls this too."""
    return error_for(_BY_NUMBER[number], message)


def timed_out(address: str, timeout: float | None) -> MoegateError:
    message = f"router {address} did not answer within {timeout} s"
    return error_for(grpc.StatusCode.DEADLINE_EXCEEDED, message)


def as_error(address: str, error: RpcFailure | MoegateError) -> MoegateError:
    """Converts the failure of a whole RPC. The error of one request is returned unchanged."""
    if isinstance(error, MoegateError):
        return error
    code, details = error.code, error.details
    if code == grpc.StatusCode.UNIMPLEMENTED:
        code, details = grpc.StatusCode.UNAVAILABLE, "another kind of server listens there"
    elif code in (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL):
        # A router that stops cancels its calls, and a write to a broken stream is "internal".
        code = grpc.StatusCode.UNAVAILABLE
    return error_for(code, f"router {address}: {details}")
