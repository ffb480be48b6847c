"""Loads the model, joins the endpoint's parts together, and serves until a signal."""

import argparse
import functools
import gc
import json
import logging
import secrets
import shlex
import signal
import socket
import ssl
import threading
import time
from pathlib import Path
from typing import Any

import torch
import transformers
import uvicorn

from moegate.client.blocking_client import Client
from moegate.client.errors import MoegateError
from moegate.models.pretrained import from_pretrained
from moegate.native import library
from moegate.native.pool import LocalClient
from moegate.server import experts, runners
from moegate.server.app import create_app
from moegate.server.metrics import Metrics
from moegate.server.packed_attention import BLOCK_TOKENS
from moegate.server.prompts import ServedModel
from moegate.server.sampling import Defaults
from moegate.server.scheduler import Limits, Scheduler

_DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
# After a signal, requests have this long to finish.
_DRAIN_SECONDS = 20


def _choose_device(flags: argparse.Namespace) -> torch.device:
    device = flags.device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {device} cannot be used: {error}") from None


def _check_certificate(flags: argparse.Namespace) -> None:
    """Finds a bad file now, and not after the model has been downloaded and loaded."""
    if flags.tls_cert is None:
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(flags.tls_cert, flags.tls_key)
    except OSError as error:
        raise OSError(f"cannot use {flags.tls_cert} and {flags.tls_key}: {error}") from None


def _load_tokenizer(flags: argparse.Namespace, folder: Path) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if flags.response_template:
        try:
            tokenizer.response_template = json.loads(Path(flags.response_template).read_bytes())
            tokenizer.get_response_parser(prefix="")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{flags.response_template} is no response template: {error}"
            ) from None
    return tokenizer


def _cache_tokens(runner: runners.Runner, gibibytes: float) -> int:
    block_bytes = BLOCK_TOKENS * runners.bytes_per_token(runner)
    if gibibytes * 2**30 < block_bytes:
        raise ValueError(f"--cache-gib must be at least {1.01 * block_bytes / 2**30:.3g}")
    return int(gibibytes * 2**30 / block_bytes) * BLOCK_TOKENS


def _is_ready(client: Client) -> bool:
    try:
        return not any(layer.missing_experts for layer in client.describe(timeout=2).layers)
    except MoegateError:
        return False


def _announce(url: str, model: ServedModel, with_token: bool, quantize: str) -> None:
    question = "Name three moons of Jupiter."
    body: dict[str, Any] = {"model": model.name, "max_tokens": 40}
    if model.tokenizer.chat_template:
        path, body["messages"] = "chat/completions", [{"role": "user", "content": question}]
    else:
        path, body["prompt"] = "completions", question
    key = ' -H "Authorization: Bearer $KEY"' * with_token
    print(
        f"Serving {model.name}{quantize and ', quantised to ' + quantize + ','} at {url}/v1, "
        f"with a context of {model.context} tokens. Try:\n"
        f"  curl {url}/v1/{path}{key} -d {shlex.quote(json.dumps(body))}",
        flush=True,
    )


def _choose_runner(flags: argparse.Namespace, model: Any, client: Client) -> runners.Runner:
    threads = None
    if isinstance(client, LocalClient):
        threads = client.threads
    elif library.is_installed():
        threads = library.new_threads(flags.threads)
    runner = runners.runner_for(model, threads, quantize=bool(flags.quantize))
    if isinstance(runner, runners.ProgramRunner):
        # What is left for torch is small, and its idle threads would spin on the program's cores.
        torch.set_num_threads(1)
    elif flags.threads:
        torch.set_num_threads(flags.threads)
    return runner


def serve(flags: argparse.Namespace, listener: socket.socket, token: str | None) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    device = _choose_device(flags)
    _check_certificate(flags)
    folder = experts.fetch_model(flags)
    if transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder:
        raise ValueError("it serves only decoder-only models")
    tokenizer = _load_tokenizer(flags, folder)
    with experts.connect(flags, folder, model_on_cpu=device.type == "cpu") as client:
        dtype = _DTYPES.get(flags.dtype, "auto")
        model = from_pretrained(folder, client, dtype=dtype, device_map=device)
        _serve_model(flags, model, tokenizer, client, listener, token)


def _serve_model(
    flags: argparse.Namespace,
    model: Any,
    tokenizer: Any,
    client: Client,
    listener: socket.socket,
    token: str | None,
) -> None:
    defaults = Defaults.read(model.generation_config)
    runner = _choose_runner(flags, model, client)
    limits = Limits(_cache_tokens(runner, flags.cache_gib), flags.max_running, flags.max_waiting)
    served = ServedModel(
        name=flags.name or flags.model,
        tokenizer=tokenizer,
        vocabulary=model.config.vocab_size,
        context=min(limits.cache_tokens, model.config.max_position_embeddings),
        max_sequences=limits.max_running + limits.max_waiting,
        # Without chunks, the logits of a whole prompt are in memory at once.
        max_scored=limits.cache_tokens if runner.packs else 2048,
        defaults=defaults,
        draw_seed=functools.partial(secrets.randbits, 64),
    )
    metrics = Metrics(client.scrape if isinstance(client, LocalClient) else str)
    scheduler = Scheduler(runner, limits, metrics, time.monotonic)
    app = create_app(
        served,
        scheduler,
        metrics,
        functools.partial(_is_ready, client),
        token=token,
        hosts=flags.allow_host,
        origins=flags.allow_origin,
    )
    config = uvicorn.Config(
        app,
        ssl_certfile=flags.tls_cert,
        ssl_keyfile=flags.tls_key,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    config.load()
    server = uvicorn.Server(config)
    # uvicorn drains on a signal, and then hands it to this handler. Draining is no failure.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    # A full collection would otherwise walk through all of transformers, and delay a token.
    gc.freeze()
    stepping = threading.Thread(target=scheduler.run, name="scheduler")
    stepping.start()
    try:
        host, port = flags.listen.rpartition(":")[0], listener.getsockname()[1]
        url = f"http{'s' * config.is_ssl}://{host}:{port}"
        _announce(url, served, token is not None, client.describe().quantize)
        server.run([listener])
    finally:
        scheduler.stop()
        stepping.join()
        gc.unfreeze()
