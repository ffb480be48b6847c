"""The request bodies. A field that is not listed here is an error, so none is ever ignored."""

from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field

from moegate.server.errors import ApiError

MAX_LOGPROBS = 20

Text = Annotated[str, Field(min_length=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
LogprobCount = Annotated[int, Field(ge=0, le=MAX_LOGPROBS)]


class Body(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        """In OpenAI's API, null means the same as leaving a field out."""
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class StreamOptions(Body):
    include_usage: bool = False


class GenerationRequest(Body):
    """What the two endpoints share. None stands for the default of the generation config."""

    model: str
    n: int = Field(1, ge=1)
    max_tokens: int | None = Field(None, ge=0)
    stop: Text | Annotated[list[Text], Field(max_length=32)] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0, le=100)
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    logit_bias: dict[
        Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = {}
    # It names the caller's own user, and asks for nothing.
    user: str = ""


class CompletionRequest(GenerationRequest):
    prompt: str | list[str] | list[int] | list[list[int]]
    echo: bool = False
    logprobs: LogprobCount | None = None
    best_of: Literal[1] = 1


class TextPart(Body):
    type: Literal["text"]
    text: str


class FunctionCall(Body):
    name: str
    arguments: pydantic.Json[dict[str, Any]]


class ToolCall(Body):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart] = ""
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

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
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=0)
    logprobs: bool = False
    top_logprobs: LogprobCount = 0
    tools: list[Tool] = []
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
        first = invalid.errors()[0]["loc"][:1]
        error = max(
            (error for error in invalid.errors() if error["loc"][:1] == first),
            key=lambda error: len(error["loc"]),
        )
        place = ".".join(str(part) for part in error["loc"] if "[" not in str(part))[:200]
        problem = (
            "moegate does not implement it" if error["type"] == "extra_forbidden" else error["msg"]
        )
        raise ApiError(
            400, f"{place or 'the body'}: {problem}", param=str(first[0])[:200] if first else None
        ) from None
