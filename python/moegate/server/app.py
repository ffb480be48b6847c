"""The endpoint's routes."""

import time
from collections.abc import Callable, Collection
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from moegate.server import requests
from moegate.server.bodies import BodyWorkers, read_body
from moegate.server.errors import ApiError
from moegate.server.exchange import Exchange
from moegate.server.guard import Guard
from moegate.server.metrics import Metrics
from moegate.server.prompts import ServedModel
from moegate.server.scheduler import Scheduler


def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, error.detail)
    if not isinstance(error, ApiError):  # The caller has gone, and will not read this.
        error = ApiError(400, "the body is incomplete")
    return JSONResponse(error.body(), error.status)


def create_app(
    model: ServedModel,
    scheduler: Scheduler,
    metrics: Metrics,
    is_ready: Callable[[], bool],
    *,
    token: str | None,
    hosts: Collection[str],
    origins: Collection[str],
) -> ASGIApp:
    """`is_ready` answers /health, and may block. See Guard for the last three."""
    workers = BodyWorkers()
    card = {
        "id": model.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "moegate",
        "max_model_len": model.context,
    }

    def check_name(name: str) -> None:
        if name != model.name:
            message = f"this server has only the model {model.name!r}"
            raise ApiError(404, message, param="model", code="model_not_found")

    def generating(kind: type[requests.GenerationRequest]) -> Callable[[Request], Any]:
        async def endpoint(request: Request) -> Response:
            body = await read_body(request)
            in_thread = workers.for_body(body)
            parsed = await in_thread(lambda: requests.parse(kind, body))
            check_name(parsed.model)
            return Exchange(model, scheduler, parsed, in_thread)

        return endpoint

    async def models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def one_model(request: Request) -> Response:
        check_name(request.path_params["name"])
        return JSONResponse(card)

    def health(_: Request) -> Response:
        if not is_ready():
            raise ApiError(503, "the router does not answer, or some experts are not served")
        return JSONResponse({"status": "ok"})

    def scrape(_: Request) -> Response:
        return Response(metrics.scrape(), media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

    routes = [
        Route("/v1/chat/completions", generating(requests.ChatRequest), methods=["POST"]),
        Route("/v1/completions", generating(requests.CompletionRequest), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/health", health),
        Route("/metrics", scrape),
    ]
    handlers = dict.fromkeys((ApiError, HTTPException, ClientDisconnect), _error_response)
    app = Guard(Starlette(routes=routes, exception_handlers=handlers), token, hosts, origins)
    if not origins:
        return app
    return CORSMiddleware(app, list(origins), allow_methods=["GET", "POST"], allow_headers=["*"])
