"""A tiny chat model, and `python -m moegate serve` as a real process."""

import json
import re
import sys

import openai
import tokenizers
import torch
import transformers

from tests.cluster import Server, eventually
from tests.families import create

END = "<|end|>"
# One token that is a whole answer, so that a random model can be made to give it.
SCRIPTED_ANSWER = (
    "<think>\nLook it up.\n</think>\n\nWait.\n"
    '<call>{"name": "tide", "arguments": {"day": 3}}</call>'
)
TEMPLATE = (
    "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
    "{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}"
    "{{ raise_exception('system goes first') }}{% endif %}"
    "<|{{ m.role }}|>{{ m.content }}"
    "{% for call in m.tool_calls %}({{ call.function.arguments.day }}){% endfor %}<|end|>"
    "{% endfor %}<|assistant|>"
)
RESPONSE_TEMPLATE = {
    "start_anchor": "<|assistant|>",
    "fields": {
        "thinking": {"open": "<think>", "close": "</think>", "content": "text"},
        "tool_calls": {
            "open": "<call>",
            "close": "</call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"content": "text"},
    },
}


def byte_tokenizer():
    """It has a token for each byte, so most characters beyond ASCII take several."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END)
    tokenizer.add_tokens([SCRIPTED_ANSWER])
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def save_chat_model(folder, context=600):
    """Returns the local model and its tokenizer."""
    tokenizer = byte_tokenizer()
    model = create(
        "mixtral",
        vocab_size=len(tokenizer),
        eos_token_id=tokenizer.eos_token_id,
        max_position_embeddings=context,
    )
    # The last two tokens get a logit of 0, so only a logit_bias makes them likely.
    with torch.no_grad():
        model.lm_head.weight[-2:] = 0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "responses.json").write_text(json.dumps(RESPONSE_TEMPLATE))
    return model, tokenizer


def serve_command(folder, router, *flags):
    return [
        "-m",
        "moegate",
        "serve",
        folder,
        *(["--router", router.address] if router else []),
        *flags,
    ]


def start_endpoint(cluster, folder, router, *flags):
    """Returns a Server, with the endpoint's `url` and an `openai` client of it."""
    flags = "--listen", "127.0.0.1:0", "--name", "tiny", "--device", "cpu", *flags
    server = Server(*serve_command(folder, router, *flags), binary=sys.executable)
    cluster.servers.append(server)

    def announcement():
        assert server.process.poll() is None, server.log()
        return re.search(r" at (\S+)/v1, ", server.log())

    server.url = eventually(announcement, timeout=120)[1]
    server.metrics_url = server.url + "/metrics"
    server.openai = openai.OpenAI(
        base_url=server.url + "/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )
    return server
