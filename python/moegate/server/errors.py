"""Failures as OpenAI's API reports them."""

import logging
from typing import Any


class ApiError(Exception):
    """A failure that the caller is told about. `param` names the field at fault, if one is."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


def as_api_error(error: Exception) -> ApiError:
    """Logs an error that was not foreseen, and keeps its details from the caller."""
    if isinstance(error, ApiError):
        return error
    logging.getLogger(__name__).error("a request failed", exc_info=error)
    return ApiError(500, "the request failed; the server's log has the cause")
