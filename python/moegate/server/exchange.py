"""One request to generate, from its body to the end of its response."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from functools import partial

from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from moegate.server import requests
from moegate.server.bodies import InThread
from moegate.server.choices import ChatChoice, Choice, CompletionChoice, Json
from moegate.server.errors import ApiError, as_api_error
from moegate.server.generation import Generation, Progress
from moegate.server.prompts import ServedModel, tools_of
from moegate.server.scheduler import Scheduler


async def _never() -> Message:
    return await asyncio.Future[Message]()


class Exchange(Response):
    """The response to a request whose body has been read. Generation stops if the caller goes."""

    def __init__(
        self,
        model: ServedModel,
        scheduler: Scheduler,
        request: requests.GenerationRequest,
        in_thread: InThread,
    ) -> None:
        super().__init__()
        self._in_thread = in_thread
        self._model, self._scheduler, self._request = model, scheduler, request
        self._chat = isinstance(request, requests.ChatRequest)
        self._generations: list[Generation] = []
        self._choices: list[Choice] = []
        self._reports: asyncio.Queue[tuple[int, Progress | ApiError]] = asyncio.Queue()
        self._id = ("chatcmpl-" if self._chat else "cmpl-") + uuid.uuid4().hex
        self._created = int(time.time())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body has been read, so the only message left to receive is the disconnection.
        gone = asyncio.ensure_future(receive())
        answering = asyncio.ensure_future(self._answer(scope, send))
        try:
            await asyncio.wait((gone, answering), return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:
            gone.cancel()
            answering.cancel()
            self._scheduler.cancel(self._generations)

    async def _answer(self, scope: Scope, send: Send) -> None:
        response: Response
        try:
            await self._in_thread(partial(self._prepare, asyncio.get_running_loop()))
            self._scheduler.submit(self._generations)
            chunks = self._chunks()
            # The status waits for the first token, so that an early failure gets its own.
            first = await anext(chunks)
            if self._request.stream:
                response = StreamingResponse(
                    self._events(first, chunks),
                    headers={"cache-control": "no-cache"},
                    media_type="text/event-stream",
                )
            else:
                async for _ in chunks:
                    pass
                whole = [each.whole() | {"index": i} for i, each in enumerate(self._choices)]
                response = Response(
                    # A tool call may hold half a surrogate pair, which only ASCII can carry.
                    json.dumps(self._body(whole) | {"usage": self._usage()}),
                    media_type="application/json",
                )
        except Exception as error:
            failure = as_api_error(error)
            response = JSONResponse(failure.body(), failure.status)
        await response(scope, _never, send)

    def _prepare(self, loop: asyncio.AbstractEventLoop) -> None:
        def report(index: int, progress: Progress | ApiError) -> None:
            loop.call_soon_threadsafe(self._reports.put_nowait, (index, progress))

        request, tokenizer = self._request, self._model.tokenizer
        if isinstance(request, requests.ChatRequest):
            self._generations = self._model.chat(request, report)
            for generation in self._generations:
                parser = None
                if self._model.parses_responses:
                    parser = tokenizer.get_response_parser(
                        prefix=generation.tokens, tools=tools_of(request)
                    )
                self._choices.append(ChatChoice(tokenizer, parser, request.logprobs))
        elif isinstance(request, requests.CompletionRequest):
            self._generations = self._model.completions(request, report)
            for generation in self._generations:
                echoed = list(generation.tokens) if request.echo else []
                self._choices.append(
                    CompletionChoice(tokenizer, echoed, request.logprobs is not None)
                )

    async def _chunks(self) -> AsyncIterator[Json]:
        unfinished = len(self._choices)
        while unfinished:
            index, progress = await self._reports.get()
            if isinstance(progress, ApiError):
                raise progress
            unfinished -= progress.finish_reason is not None
            add = self._choices[index].add
            # Naming the tokens of a whole prompt takes a while.
            slow = len(progress.logprobs) > 1
            choice = await asyncio.to_thread(add, progress) if slow else add(progress)
            yield choice | {"index": index}

    async def _events(self, first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
        def event(data: Json) -> str:
            return f"data: {json.dumps(data)}\n\n"

        yield event(self._body([first]))
        try:
            async for choice in rest:
                yield event(self._body([choice]))
        except Exception as error:
            # With no finish_reason and no [DONE], no client can take the answer for complete.
            yield event(as_api_error(error).body())
            return
        if self._request.stream_options.include_usage:
            yield event(self._body([]) | {"usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _body(self, choices: list[Json]) -> Json:
        kind = "chat.completion.chunk" if self._request.stream else "chat.completion"
        return {
            "id": self._id,
            "object": kind if self._chat else "text_completion",
            "created": self._created,
            "model": self._model.name,
            "choices": choices,
        }

    def _usage(self) -> Json:
        # A prompt counts once, however many choices it has.
        prompts = self._generations[:: self._request.n]
        prompt = sum(generation.prompt_length for generation in prompts)
        new = sum(generation.new_tokens for generation in self._generations)
        cached = sum(generation.cached_tokens or 0 for generation in prompts)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": new,
            "total_tokens": prompt + new,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
