"""Writes one sequence's progress as a `choice` of OpenAI's API, streamed or whole."""

import json
import uuid
from typing import Any, Protocol

from moegate.server.errors import ApiError
from moegate.server.generation import Progress
from moegate.server.sampling import Logprobs
from moegate.server.text import decode

Json = dict[str, Any]

# The fields of a response template that hold text, and their names in a message.
_TEXT_FIELDS = {
    "content": "content",
    "thinking": "reasoning_content",
    "reasoning": "reasoning_content",
    "reasoning_content": "reasoning_content",
}


class Choice(Protocol):
    def add(self, progress: Progress) -> Json:
        """Returns the choice for a stream's next chunk, without its index."""

    def whole(self) -> Json:
        """Returns the choice for all that has been added, without its index."""


class CompletionChoice:
    def __init__(self, tokenizer: Any, echoed: list[int], with_logprobs: bool) -> None:
        """`echoed` is the prompt if it is to be repeated, and otherwise empty."""
        self._tokenizer, self._echoed, self._with_logprobs = tokenizer, echoed, with_logprobs
        self._chunks: list[Json] = []
        self._offset = 0

    def add(self, progress: Progress) -> Json:
        echoed, self._echoed = self._echoed, []
        # Nothing predicts the first token of a prompt.
        entries: list[tuple[int, Logprobs | None]] = [(token, None) for token in echoed[:1]]
        entries += [(entry.token, entry) for entry in progress.logprobs]
        self._chunks.append(
            {
                "text": decode(self._tokenizer, echoed, keep_special=False) + progress.text,
                "logprobs": self._columns(entries) if self._with_logprobs else None,
                "finish_reason": progress.finish_reason,
            }
        )
        return self._chunks[-1]

    def whole(self) -> Json:
        last = self._chunks[-1]
        logprobs = last["logprobs"] and {
            column: [value for chunk in self._chunks for value in chunk["logprobs"][column]]
            for column in last["logprobs"]
        }
        return last | {"text": "".join(c["text"] for c in self._chunks), "logprobs": logprobs}

    def _columns(self, entries: list[tuple[int, Logprobs | None]]) -> Json:
        columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for token, entry in entries:
            text = decode(self._tokenizer, [token])
            top: dict[str, float] = {}
            # Parts of different characters can have the same text. The likelier one is kept.
            for other, logprob in (*entry.top, (token, entry.logprob)) if entry else ():
                top.setdefault(decode(self._tokenizer, [other]), logprob)
            columns["tokens"].append(text)
            columns["token_logprobs"].append(entry.logprob if entry else None)
            columns["top_logprobs"].append(top if entry else None)
            columns["text_offset"].append(self._offset)
            self._offset += len(decode(self._tokenizer, [token], keep_special=False))
        return columns


class ChatChoice:
    def __init__(self, tokenizer: Any, parser: Any, with_logprobs: bool) -> None:
        """`parser` is a transformers ResponseParser, or None if all the text is the content."""
        self._tokenizer, self._parser = tokenizer, parser
        self._texts: dict[str, list[str]] = {"content": [], "reasoning_content": []}
        # By field, white space that is given out only if more text follows it.
        self._space = dict.fromkeys(self._texts, "")
        self._calls: list[Json] = []
        self._logprobs: list[Json] | None = [] if with_logprobs else None
        self._finish_reason: str | None = None
        self._started = False

    def add(self, progress: Progress) -> Json:
        delta: Json = {} if self._started else {"role": "assistant", "content": ""}
        self._started = True
        for event in self._events(progress):
            if name := _TEXT_FIELDS.get(event["field"]):
                if text := self._new_text(name, event):
                    delta[name] = delta.get(name, "") + text
                    self._texts[name].append(text)
            elif event["field"] == "tool_calls" and event["type"] == "region_close":
                value = event["value"]
                for call in value if isinstance(value, list) else [value]:
                    self._calls.append(_tool_call(call))
                    numbered = self._calls[-1] | {"index": len(self._calls) - 1}
                    delta.setdefault("tool_calls", []).append(numbered)
        called = self._calls and progress.complete
        self._finish_reason = "tool_calls" if called else progress.finish_reason

        logprobs = None
        if self._logprobs is not None:
            entries = [
                self._describe(entry.token, entry.logprob)
                | {"top_logprobs": [self._describe(*other) for other in entry.top]}
                for entry in progress.logprobs
            ]
            self._logprobs += entries
            logprobs = {"content": entries}
        return {"delta": delta, "logprobs": logprobs, "finish_reason": self._finish_reason}

    def whole(self) -> Json:
        content, reasoning = map("".join, self._texts.values())
        message: Json = {"role": "assistant", "content": content}
        if reasoning:
            message["reasoning_content"] = reasoning
        if self._calls:
            message |= {"content": content or None, "tool_calls": self._calls}
        logprobs = None if self._logprobs is None else {"content": self._logprobs}
        return {"message": message, "logprobs": logprobs, "finish_reason": self._finish_reason}

    def _new_text(self, name: str, event: Json) -> str:
        """The parser strips a field's text only when it closes, which is too late for a stream."""
        if event["type"] != "region_chunk":
            return ""
        text: str = self._space[name] + event["text"]
        if self._parser is None:
            return text
        text = text if self._texts[name] else text.lstrip()
        self._space[name] = text[len(text.rstrip()) :]
        return text.rstrip()

    def _events(self, progress: Progress) -> list[Json]:
        if self._parser is None:
            return [{"type": "region_chunk", "field": "content", "text": progress.text}]
        events: list[Json] = []
        try:
            events += self._parser.feed(progress.text)
            if progress.finish_reason:
                events += self._parser.finalize()[1]
        except (ValueError, TypeError):
            # An answer that the caller's limit or stop string cut short may end in half a call.
            if progress.complete or not progress.finish_reason:
                raise _malformed_call() from None
        return events

    def _describe(self, token: int, logprob: float) -> Json:
        text = decode(self._tokenizer, [token])
        # The bytes of a token that is only part of a character are not known here.
        known = None if "\ufffd" in text else list(text.encode())
        return {"token": text, "logprob": logprob, "bytes": known}


def _malformed_call() -> ApiError:
    return ApiError(500, "the model's answer is not in its own format", code="unparsable_answer")


def _tool_call(parsed: Any) -> Json:
    try:
        name, arguments = parsed["function"]["name"], parsed["function"].get("arguments", {})
    except (KeyError, TypeError):
        raise _malformed_call() from None
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {
        "id": "call_" + uuid.uuid4().hex[:24],
        "type": "function",
        "function": {"name": name, "arguments": text},
    }
