"""The request bodies. A field that is not listed here is an error, so none is ever ignored."""

import itertools
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field

from moegate.server.errors import ApiError

MAX_LOGPROBS = 20

Item = TypeVar("Item")
# Without fail_fast, a long list of wrong items would take seconds to describe.
Items = Annotated[list[Item], Field(fail_fast=True)]
Text = Annotated[str, Field(min_length=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
LogprobCount = Annotated[int, Field(ge=0, le=MAX_LOGPROBS)]
# A part of an earlier reply that OpenAI's clients send back with it. It asks for nothing.
Echoed = Annotated[Any, Field(exclude=True)]


class Body(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        """In OpenAI's API, null means the same as leaving a field out."""
        if not isinstance(fields, dict):
            return fields
        given = ((name, value) for name, value in fields.items() if value is not None)
        # This many fields must include an unknown one, and one is enough to report.
        return dict(itertools.islice(given, len(cls.model_fields) + 1))


class StreamOptions(Body):
    include_usage: bool = False


class GenerationRequest(Body):
    """What the two endpoints share. None stands for the default of the generation config."""

    model: str
    n: int = Field(1, ge=1)
    max_tokens: int | None = Field(None, ge=0)
    stop: Text | Annotated[Items[Text], Field(max_length=32)] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    logit_bias: dict[
        Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = Field({}, fail_fast=True)
    # It names the caller's own user, and asks for nothing.
    user: str = ""


class CompletionRequest(GenerationRequest):
    prompt: str | Items[str] | Items[int] | Items[Items[int]]
    echo: bool = False
    logprobs: LogprobCount | None = None
    best_of: Literal[1] = 1


class TextPart(Body):
    type: Literal["text"]
    text: str


class FunctionCall(Body):
    name: str
    arguments: Annotated[
        pydantic.Json[dict[str, Any]], pydantic.BeforeValidator(lambda text: text or "{}")
    ]
    parsed_arguments: Echoed = None


class ToolCall(Body):
    id: str
    type: Literal["function"]
    function: FunctionCall
    index: Echoed = None


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Items[TextPart] = ""
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: Items[ToolCall] | None = None
    tool_call_id: str | None = None
    annotations: Echoed = None
    parsed: Echoed = None

    def for_template(self) -> dict[str, Any]:
        """Returns the message in the form that chat templates take."""
        message = self.model_dump(exclude_none=True)
        if not isinstance(self.content, str):
            message["content"] = "".join(part.text for part in self.content)
        if self.role == "developer":  # OpenAI's newer name, which most templates do not know
            message["role"] = "system"
        if self.reasoning_content is not None:  # Templates use either name.
            message["thinking"] = self.reasoning_content
        return message


class Function(Body):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    # True would promise arguments that match the schema, and decoding is not constrained.
    strict: Literal[False] = Field(False, exclude=True)


class Tool(Body):
    type: Literal["function"]
    function: Function


class TextFormat(Body):
    type: Literal["text"]


class ChatRequest(GenerationRequest):
    messages: Items[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=0)
    logprobs: bool = False
    top_logprobs: LogprobCount = 0
    tools: Items[Tool] = []
    tool_choice: Literal["auto", "none"] = "auto"
    reasoning_effort: Literal["low", "medium", "high"] | None = None
    # These are accepted only with the values that ask for nothing.
    parallel_tool_calls: Literal[True] = True
    response_format: TextFormat | None = None
    store: Literal[False] = False


Request = TypeVar("Request", bound=GenerationRequest)


def parse(kind: type[Request], body: bytes) -> Request:
    """Raises an ApiError that names the first field at fault, and never quotes its value."""
    try:
        return kind.model_validate_json(body)
    except pydantic.ValidationError as invalid:
        # A union gives an error for each of its members. The deepest got furthest.
        errors = invalid.errors(include_url=False, include_input=False, include_context=False)
        first = errors[0]["loc"][:1]
        error = max(
            (error for error in errors if error["loc"][:1] == first),
            key=lambda error: len(error["loc"]),
        )
        # pydantic's names for a union's members mean nothing to the caller.
        parts = [str(part) for part in error["loc"]]
        place = ".".join(parts[:1] + [p for p in parts[1:] if p.isidentifier() or p.isdigit()])[
            :200
        ]
        problem = (
            "moegate does not implement it" if error["type"] == "extra_forbidden" else error["msg"]
        )
        raise ApiError(
            400, f"{place or 'the body'}: {problem}", param=str(first[0])[:200] if first else None
        ) from None
