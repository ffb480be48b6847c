"""Checks a request against the model, and turns it into sequences to generate."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jinja2

from moegate.server.errors import ApiError
from moegate.server.generation import Generation, Progress
from moegate.server.requests import ChatRequest, CompletionRequest, GenerationRequest
from moegate.server.sampling import Defaults, Sampler, Sampling
from moegate.server.text import TextStream

# Is given the index of a choice, and that choice's next report.
Reporter = Callable[[int, Progress | ApiError], object]


@dataclasses.dataclass(frozen=True)
class ServedModel:
    name: str
    tokenizer: Any
    vocabulary: int
    # The most tokens that a prompt and its answer may have together.
    context: int
    # The most sequences that one request may ask for.
    max_sequences: int
    # The longest prompt whose log-probabilities may be asked for.
    max_scored: int
    defaults: Defaults
    # Returns a seed for a request that has none.
    draw_seed: Callable[[], int]

    @property
    def parses_responses(self) -> bool:
        """Whether transformers can find the tool calls and the reasoning in the model's text."""
        return getattr(self.tokenizer, "response_template", None) is not None

    @functools.cached_property
    def _decoder(self) -> Any:
        """The scheduler's own copy, since a tokenizer may change its settings when it encodes."""
        return copy.deepcopy(self.tokenizer)

    @functools.cached_property
    def _longest_token(self) -> int:
        return max(map(len, self.tokenizer.get_vocab()))

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        # Encoding takes a while, so a text that cannot possibly fit is refused first.
        if len(text) > self.context * self._longest_token:
            message = f"the prompt has {len(text)} characters, but the context holds {self.context}"
            raise ApiError(400, message + " tokens", code="context_length_exceeded")
        return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens))

    def completions(self, request: CompletionRequest, report: Reporter) -> list[Generation]:
        given: Any = request.prompt
        several = isinstance(given, list) and given and not isinstance(given[0], int)
        prompts = given if several else [given]
        self._check_count(len(prompts) * request.n)
        prompts = [self._encode(p, True) if isinstance(p, str) else p for p in prompts]
        generations = self._generations(request, prompts, request.max_tokens, report)
        for generation in generations:
            generation.top_logprobs = request.logprobs
            generation.score_prompt = request.echo and request.logprobs is not None
            if generation.score_prompt and generation.prompt_length > self.max_scored:
                message = (
                    f"with this model, echo and logprobs take {self.max_scored} tokens at most"
                )
                raise ApiError(400, message, param="echo")
        return generations

    def chat(self, request: ChatRequest, report: Reporter) -> list[Generation]:
        self._check_count(request.n)
        if request.top_logprobs and not request.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs: true", param="top_logprobs")
        limits = {request.max_tokens, request.max_completion_tokens} - {None}
        if len(limits) > 1:
            raise ApiError(400, "max_tokens differs from max_completion_tokens", param="max_tokens")
        prompt = self._encode(self._render(request), add_special_tokens=False)
        generations = self._generations(request, [prompt], next(iter(limits), None), report)
        for generation in generations:
            generation.top_logprobs = request.top_logprobs if request.logprobs else None
        return generations

    def _render(self, request: ChatRequest) -> str:
        if not self.tokenizer.chat_template:
            raise ApiError(400, "this model has no chat template; use /v1/completions")
        options: dict[str, Any] = {"tools": tools_of(request)}
        if options["tools"] and not self.parses_responses:
            message = "finding this model's tool calls needs the server's --response-template"
            raise ApiError(400, message, param="tools")
        if request.reasoning_effort:
            options["reasoning_effort"] = request.reasoning_effort
        for name, value in options.items():
            if value and name not in str(self.tokenizer.chat_template):
                raise ApiError(400, f"this model's chat template does not use {name}", param=name)
        try:
            text: str = self.tokenizer.apply_chat_template(
                [message.for_template() for message in request.messages],
                add_generation_prompt=True,
                tokenize=False,
                **options,
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            message = f"the model's chat template refuses these messages: {error}"
            raise ApiError(400, message, param="messages") from None
        return text

    def _check_count(self, sequences: int) -> None:
        if sequences > self.max_sequences:
            message = f"it asks for {sequences} sequences, and the limit is {self.max_sequences}"
            raise ApiError(400, message, param="n")

    def _check_tokens(self, tokens: list[int], param: str) -> None:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.vocabulary:
            message = f"{param}: token ids must be from 0 to {self.vocabulary - 1}"
            raise ApiError(400, message, param=param)

    def _sampling(self, request: GenerationRequest) -> Sampling:
        names = {field.name for field in dataclasses.fields(Sampling)}
        given = request.model_dump(include=names, exclude_none=True)
        given["logit_bias"] = {int(token): bias for token, bias in request.logit_bias.items()}
        self._check_tokens(list(given["logit_bias"]), "logit_bias")
        # A greedy default would make these settings do nothing, so they turn sampling on.
        if self.defaults.sampling.temperature == 0 and given.keys() & {"top_k", "top_p", "min_p"}:
            given.setdefault("temperature", 1.0)
        return dataclasses.replace(self.defaults.sampling, **given)

    def _new_token_limit(self, prompt_length: int, asked: int | None) -> int:
        room = self.context - prompt_length
        if room < (1 if asked is None else asked):
            raise ApiError(
                400,
                f"the prompt has {prompt_length} tokens and the answer needs room for "
                f"{1 if asked is None else asked}, but the context holds {self.context}",
                code="context_length_exceeded",
            )
        if asked is not None:
            return asked
        if self.defaults.max_new_tokens is not None:
            return min(room, self.defaults.max_new_tokens)
        return min(room, max(1, (self.defaults.max_length or self.context) - prompt_length))

    def _generations(
        self,
        request: GenerationRequest,
        prompts: list[list[int]],
        max_tokens: int | None,
        report: Reporter,
    ) -> list[Generation]:
        sampling = self._sampling(request)
        stops = [request.stop] if isinstance(request.stop, str) else request.stop
        chat = isinstance(request, ChatRequest)
        generations: list[Generation] = []
        for prompt in prompts:
            if not prompt:
                raise ApiError(400, "a prompt is empty", param="prompt")
            self._check_tokens(prompt, "prompt")
            limit = self._new_token_limit(len(prompt), max_tokens)
            for choice in range(request.n):
                seed = self.draw_seed() if request.seed is None else request.seed + choice
                # An answer starts a text of its own, and its parser needs the special tokens.
                text = TextStream(
                    self._decoder, [] if chat else prompt, stops, chat and self.parses_responses
                )
                generations.append(
                    Generation(
                        list(prompt),
                        limit,
                        self.defaults.end_tokens,
                        Sampler(sampling, seed),
                        text,
                        functools.partial(report, len(generations)),
                    )
                )
        return generations


def tools_of(request: ChatRequest) -> list[dict[str, Any]] | None:
    """Returns the tools that the model is offered, in the form that chat templates take."""
    if request.tool_choice == "none" or not request.tools:
        return None
    return [tool.model_dump() for tool in request.tools]
