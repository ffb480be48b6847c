"""`python -m moegate serve`, through the `openai` package and plain HTTP."""

import concurrent.futures
import http.client
import json
import re
import signal
import ssl
import subprocess
import sys

import openai
import pydantic
import pytest
import torch

from moegate.server.requests import CompletionRequest
from tests import cluster as commands
from tests.cluster import Cluster, eventually
from tests.serving import save_chat_model, serve_command, start_endpoint

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]


class Model:
    def __init__(self, folder):
        self.folder = folder
        self.local, self.tokenizer = save_chat_model(folder)
        self.end, self.scripted = len(self.tokenizer) - 2, len(self.tokenizer) - 1

    def greedy(self, tokens, new):
        output = self.local.generate(
            torch.tensor([tokens]), attention_mask=torch.ones(1, len(tokens)), max_new_tokens=new
        )
        return output[0, len(tokens) :].tolist()

    def answer(self, messages, new):
        prompt = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        return self.tokenizer.decode(self.greedy(prompt["input_ids"], new))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def pool(tiny):
    with Cluster() as cluster:
        yield cluster, cluster.serve(tiny.folder)


@pytest.fixture(scope="module")
def endpoint(tiny, pool):
    flags = "--max-running=4", "--max-waiting=12", "--allow-origin=https://chat.example"
    flags += "--response-template", tiny.folder / "responses.json"
    return start_endpoint(pool[0], tiny.folder, pool[1], *flags)


def chat(endpoint, messages=HELLO, **options):
    return endpoint.openai.chat.completions.create(model="tiny", messages=messages, **options)


def complete(endpoint, prompt, **options):
    return endpoint.openai.completions.create(model="tiny", prompt=prompt, **options)


def call(endpoint, path, body=None, headers=None, tls=None):
    """Returns the response, with its body in `text`."""
    address = endpoint.url.partition("//")[2]
    connection = (
        http.client.HTTPSConnection(address, timeout=30, context=tls)
        if tls
        else http.client.HTTPConnection(address, timeout=30)
    )
    connection.request("GET" if body is None else "POST", path, body, headers or {})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def test_concurrent_greedy_chats_give_the_local_models_text(endpoint, tiny):
    chats = [[{"role": "user", "content": f"Question {i}" * (1 + 3 * i)}] for i in range(10)]
    with concurrent.futures.ThreadPoolExecutor(10) as threads:
        replies = list(threads.map(lambda each: chat(endpoint, each, max_tokens=12), chats))
    for messages, reply in zip(chats, replies, strict=True):
        assert reply.choices[0].message.content == tiny.answer(messages, 12).strip()
        assert reply.choices[0].finish_reason == "length"
        assert reply.usage.completion_tokens == 12


def test_a_stream_has_the_same_answer_and_its_usage(endpoint):
    options = {"max_completion_tokens": 20, "temperature": 1, "seed": 3, "n": 2}
    whole = chat(endpoint, **options)
    *chunks, last = chat(endpoint, stream=True, stream_options={"include_usage": True}, **options)
    texts = ["", ""]
    for chunk in chunks:
        texts[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert texts == [choice.message.content for choice in whole.choices]
    assert texts[0] != texts[1]
    assert chunks[0].choices[0].delta.role == "assistant"
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_an_earlier_turn_is_not_computed_again(endpoint, tiny):
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *HELLO]
    first = chat(endpoint, messages, max_tokens=1)
    messages += [{"role": "assistant", "content": "Hi"}, *HELLO]
    second = chat(endpoint, messages, max_tokens=5)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens
    plain = [{"role": "system", "content": "Be brief."}, *messages[1:]]
    assert second.choices[0].message.content == tiny.answer(plain, 5).strip()


def test_an_answer_ends_at_a_stop_string_or_the_end_token(endpoint, tiny):
    letters = {str(token): 20 for token in tiny.tokenizer.encode("abcdefgh")}
    text = complete(endpoint, "Go", max_tokens=20, logit_bias=letters).choices[0].text
    stop = text[9:12]
    (choice,) = complete(
        endpoint, "Go", max_tokens=20, logit_bias=letters, stop=["zz", stop]
    ).choices
    assert (choice.text, choice.finish_reason) == (text.partition(stop)[0], "stop")
    ended = chat(endpoint, logit_bias={str(tiny.end): 100})
    assert (ended.choices[0].message.content, ended.choices[0].finish_reason) == ("", "stop")


@torch.no_grad()
def test_echo_gives_the_log_probabilities_of_several_prompts(endpoint, tiny):
    prompts = [tiny.tokenizer.encode(text) for text in ("The tide turns. " * 20, "A")]
    reply = complete(endpoint, prompts, max_tokens=1, echo=True, logprobs=3)
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        tokens = prompt + tiny.greedy(prompt, 1)
        expected = tiny.local(torch.tensor([prompt])).logits[0].log_softmax(-1)
        first, *logprobs = choice.logprobs.token_logprobs
        assert (first, choice.logprobs.top_logprobs[0]) == (None, None)
        assert logprobs == pytest.approx(expected[range(len(prompt)), tokens[1:]], abs=1e-3)
        best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
        assert best == pytest.approx(expected.max(-1).values, abs=1e-3)
        assert choice.text == tiny.tokenizer.decode(tokens)
    assert complete(endpoint, ["Hi", "Ho"], max_tokens=0, echo=True).choices[1].text == "Ho"


def test_a_chat_gives_log_probabilities(endpoint):
    entries = (
        chat(endpoint, max_tokens=3, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    )
    assert [len(entry.top_logprobs) for entry in entries] == [2, 2, 2]
    assert all(entry.logprob == entry.top_logprobs[0].logprob < 0 for entry in entries)


def test_tool_calls_and_reasoning_are_parsed_and_can_be_sent_back(endpoint, tiny):
    # The scripted token wins once, and then its penalty lets the end token win.
    bias = {str(tiny.scripted): 100, str(tiny.end): 99}
    options = {"tools": TOOLS, "logit_bias": bias, "presence_penalty": 2}
    (choice,) = chat(endpoint, **options).choices
    message, (made,) = choice.message, choice.message.tool_calls
    assert (message.reasoning_content, message.content) == ("Look it up.", "Wait.")
    assert (made.function.name, made.function.arguments) == ("tide", '{"day": 3}')
    assert choice.finish_reason == "tool_calls"
    (cut,) = chat(endpoint, stop="tide", **options).choices
    assert (cut.finish_reason, cut.message.tool_calls) == ("stop", None)

    with endpoint.openai.chat.completions.stream(model="tiny", messages=HELLO, **options) as stream:
        (choice,) = stream.get_final_completion().choices
    message = choice.message
    assert (message.content, choice.finish_reason) == ("Wait.", "tool_calls")

    result = {"role": "tool", "tool_call_id": made.id, "content": "High"}
    reply = chat(endpoint, [*HELLO, message, result], tools=TOOLS, max_tokens=4)
    prompt = (
        "[tide]<|user|>Hello<|end|><|assistant|>Wait.(3)<|end|><|tool|>High<|end|><|assistant|>"
    )
    expected = tiny.tokenizer.decode(tiny.greedy(tiny.tokenizer.encode(prompt), 4))
    assert reply.choices[0].message.content == expected.strip()


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"model": "other"}, 404, "only the model 'tiny'"),
        ({"typical_p": 0.5}, 400, "typical_p: moegate does not implement it"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format.type"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"reasoning_effort": "low"}, 400, "does not use reasoning_effort"),
        ({"repetition_penalty": 1e-40}, 400, "repetition_penalty"),
        ({"stop": ""}, 400, "stop: "),
        ({"messages": [{"role": "user", "content": "x" * 99999}]}, 400, "characters"),
        ({"temperature": -1}, 400, "temperature"),
        ({"top_logprobs": 2}, 400, "needs logprobs"),
        ({"logit_bias": {"99999": 1}}, 400, "token ids must be from 0 to 257"),
        ({"n": 17}, 400, "the limit is 16"),
        ({"max_tokens": 600}, 400, "the context holds 600"),
        ({"messages": [{"role": "user", "content": "x" * 600}]}, 400, "the context holds 600"),
        ({"messages": [*HELLO, {"role": "system", "content": ""}]}, 400, "system goes first"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "content.0"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, 400, "Invalid JSON"),
    ],
)
def test_a_bad_request_is_refused_in_openais_format(endpoint, changes, status, words):
    body = json.dumps({"model": "tiny", "messages": HELLO} | changes)
    response = call(endpoint, "/v1/chat/completions", body)
    assert response.status == status
    assert words in json.loads(response.text)["error"]["message"]


def test_bad_prompts_bodies_and_paths(endpoint):
    for prompt in ("", [], [[]], [-1], [258], [1, "a"]):
        with pytest.raises(openai.BadRequestError, match="prompt"):
            complete(endpoint, prompt)
    for path, body, headers, status in (
        ("/v1/completions", "{", None, 400),
        ("/v1/completions", "", {"Content-Length": str(5 << 20)}, 413),
        ("/v1/completions", None, None, 405),
        ("/v1/embeddings", "{}", None, 404),
    ):
        response = call(endpoint, path, body, headers)
        assert (response.status, list(json.loads(response.text))) == (status, ["error"])


@pytest.mark.parametrize(
    "changes",
    [
        {"prompt": [None] * 1000},
        {"prompt": [["a"] * 1000] * 10},
        {"logit_bias": {str(token): "a" for token in range(1000)}},
        {str(name): 1 for name in range(1000)},
    ],
)
def test_the_work_of_describing_a_wrong_body_does_not_grow_with_it(changes):
    with pytest.raises(pydantic.ValidationError) as invalid:
        CompletionRequest.model_validate_json(json.dumps({"model": "m", "prompt": "a"} | changes))
    assert invalid.value.error_count() < 30


@pytest.mark.parametrize("stream", [False, True])
def test_callers_who_fill_the_queue_and_leave_free_their_places(endpoint, tiny, stream):
    def sequences():
        return sum(endpoint.metric(f"moegate_serve_{s}_sequences") for s in ("running", "waiting"))

    before = endpoint.metric("moegate_serve_sequences_total", reason="cancelled")
    body = {"model": "tiny", "prompt": "A", "n": 16, "stream": stream, "max_tokens": 590}
    connection = http.client.HTTPConnection(endpoint.url.partition("//")[2])
    connection.request(
        "POST", "/v1/completions", json.dumps(body | {"logit_bias": {tiny.end: -100}})
    )
    eventually(lambda: sequences() == 16)
    with pytest.raises(openai.RateLimitError, match="queue is full"):
        chat(endpoint, n=16, max_tokens=1)
    connection.close()
    eventually(lambda: sequences() == 0)
    assert endpoint.metric("moegate_serve_sequences_total", reason="cancelled") > before


def test_web_pages_are_kept_out_unless_allowed(endpoint):
    for headers, status in (
        ({"Host": "rebound.example:8000"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]"}, 200),
    ):
        response = call(endpoint, "/v1/models", headers=headers)
        assert response.status == status
        assert response.getheader("Access-Control-Allow-Origin") is None
    allowed = call(endpoint, "/v1/models", headers={"Origin": "https://chat.example"})
    assert allowed.getheader("Access-Control-Allow-Origin") == "https://chat.example"


def test_the_printed_request_the_model_list_and_the_metrics(endpoint):
    path, body = re.search(r"curl \S+(/v1/\S+) -d '(.*)'", endpoint.log()).groups()
    assert call(endpoint, path, body).status == 200
    assert [model.id for model in endpoint.openai.models.list()] == ["tiny"]
    assert call(endpoint, "/health").status == 200
    assert endpoint.metric("moegate_serve_time_to_first_token_seconds_count") > 0
    assert endpoint.metric("moegate_serve_time_between_tokens_seconds_count") > 0
    assert "Jupiter" not in endpoint.scrape()


def test_a_lost_expert_is_an_error_and_never_a_short_answer(cluster, tiny):
    expert = cluster.expert(tiny.folder)
    endpoint = start_endpoint(cluster, tiny.folder, cluster.router(tiny.folder, [expert]))
    stream = chat(endpoint, stream=True, max_tokens=500, logit_bias={str(tiny.end): -100})
    next(stream)
    expert.kill()
    with pytest.raises(openai.APIError, match="expert"):
        assert not any(chunk.choices[0].finish_reason for chunk in stream)
    assert call(endpoint, "/health").status == 503

    cluster.expert(tiny.folder, listen=expert.address)
    eventually(lambda: call(endpoint, "/health").status == 200)
    assert chat(endpoint, max_tokens=8).choices[0].message.content == tiny.answer(HELLO, 8)
    with pytest.raises(openai.BadRequestError, match="--response-template"):
        chat(endpoint, tools=TOOLS)

    # A signal lets a request that has started finish.
    stream = chat(endpoint, stream=True, max_tokens=200, logit_bias={str(tiny.end): -100})
    endpoint.process.send_signal(signal.SIGTERM)
    assert list(stream)[-1].choices[0].finish_reason == "length"
    assert endpoint.process.wait(30) == 0


def test_tls_and_separate_tokens_for_callers_and_the_router(cluster, tiny, tmp_path):
    pki = tmp_path / "pki"
    commands.moegate("certs", "--out", pki, "--hosts", "127.0.0.1", check=True)
    (tmp_path / "key").write_text("\ufeffcallers-key\r\n")
    router = cluster.serve(tiny.folder, 1, "--token-file", pki / "token")
    flags = ("--tls-cert", pki / "server.pem", "--tls-key", pki / "server.key")
    flags += ("--token-file", tmp_path / "key", "--router-token-file", pki / "token")
    endpoint = start_endpoint(cluster, tiny.folder, router, *flags)
    tls = ssl.create_default_context(cafile=pki / "ca.pem")
    body = json.dumps({"model": "tiny", "prompt": "A", "max_tokens": 1})
    routers = (pki / "token").read_text().strip()
    for key, status in (("callers-key", 200), (routers, 401), ("", 401), ("é", 401)):
        headers = {"Authorization": "Bearer " + key}
        assert call(endpoint, "/v1/completions", body, headers, tls).status == status
    assert call(endpoint, "/metrics", tls=tls).status == 401
    assert call(endpoint, "/health", tls=tls).status == 200


def test_it_does_not_start_in_an_unsafe_or_unfair_way(cluster, tiny, pool):
    def refusal(router, *flags):
        command = serve_command(tiny.folder, router, "--listen=127.0.0.1:0", *flags)
        result = subprocess.run(
            [sys.executable, *map(str, command)], capture_output=True, text=True, timeout=120
        )
        assert result.returncode != 0
        assert "Traceback" not in result.stderr
        return result.stderr

    assert "outside loopback" in refusal(pool[1], "--listen=0.0.0.0:0")
    assert "--token-file is empty" in refusal(pool[1], "--token-file=")
    assert "cannot listen on" in refusal(pool[1], "--listen", pool[1].metrics_url.split("/")[2])
    assert "is no response template" in refusal(
        pool[1], "--response-template", tiny.folder / "config.json"
    )
    assert "batch mates" in refusal(cluster.serve(tiny.folder, 1, "--capacity-factor=1"))
