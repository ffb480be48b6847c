"""The `serve` command's flags. This imports nothing heavy, so a mistake is reported at once."""

import argparse
import os
import socket
import sys
from collections.abc import Callable, Sequence

from moegate.client.channel import is_loopback, read_token
from moegate.client.errors import MoegateError
from moegate.native import library


def _at_least(least: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        value: float = kind(text)
        if not least <= value < 2**31:
            raise argparse.ArgumentTypeError(f"it must be at least {least}")
        return value

    return number


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="moegate")
    serve = parser.add_subparsers(required=True, dest="command").add_parser(
        "serve",
        help="serve a model through OpenAI's API",
        description="Serves a model through OpenAI's API.",
        allow_abbrev=False,
    )
    add = serve.add_argument
    add("model", help="a checkpoint's folder, or its id on the Hugging Face Hub")
    elsewhere = serve.add_mutually_exclusive_group().add_argument
    elsewhere("--router", metavar="HOST:PORT", help="use this router, which serves the model")
    elsewhere("--experts", metavar="HOST:PORT,...", help="use these expert services")
    add(
        "--devices",
        metavar="D,...",
        help="where this process runs experts: cpu or cuda:N; default: the GPUs and then the CPU, "
        "or nowhere with --experts",
    )
    add(
        "--quantize",
        choices=("int8", "int4"),
        help="quantise the model as it loads, which changes its answers a little",
    )
    add("--threads", type=_at_least(1), metavar="N", help="on the CPU; default: one for each core")
    add("--listen", default="127.0.0.1:8000", metavar="HOST:PORT", help="default: %(default)s")
    add("--name", help="the model's name in the API; default: as given above")
    add(
        "--dtype",
        default="auto",
        choices=("auto", "bf16", "f16", "f32"),
        help="default: the checkpoint's",
    )
    add(
        "--response-template",
        metavar="FILE",
        help="JSON that says how to find tool calls and reasoning; default: the tokenizer's",
    )
    add("--device", help="where attention runs; default: cuda if torch has it, or else cpu")
    add(
        "--cache-gib",
        type=_at_least(1e-6, float),
        default=2.0,
        metavar="GIB",
        help="the KV cache's memory, which also limits the context; default: %(default)s",
    )
    add(
        "--max-running",
        type=_at_least(1),
        default=32,
        metavar="N",
        help="the sequences in one batch; default: %(default)s",
    )
    add(
        "--max-waiting",
        type=_at_least(0),
        default=256,
        metavar="N",
        help="the sequences in the queue; default: %(default)s",
    )
    for flag, text in (
        ("tls-cert", "this server's certificate, which turns TLS on"),
        ("tls-key", "its private key"),
        ("tls-ca", "the authority of the router's or the services' certificates"),
        ("token-file", "holds the API key that callers need"),
        ("router-token-file", "holds the router's token"),
        ("expert-token-file", "holds the token of the services in --experts"),
    ):
        # Each leaves the environment, where the router's client would take it for its own.
        default = os.environ.pop("MOEGATE_" + flag.upper().replace("-", "_"), None)
        add("--" + flag, default=default, metavar="FILE", help=text)
    add(
        "--insecure",
        action="store_true",
        help="allow an address outside loopback without TLS and a token",
    )
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a DNS name by which callers may reach a server that has no token",
    )
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="a site whose pages may call, such as https://chat.example",
    )
    flags = parser.parse_args(arguments)
    for name, value in vars(flags).items():
        if value == "":  # An unset shell variable must not turn TLS or a token off.
            serve.error(f"--{name.replace('_', '-')} is empty")
    if (flags.tls_cert is None) != (flags.tls_key is None):
        serve.error("--tls-cert and --tls-key go together")
    if flags.router and flags.devices:
        serve.error("--devices cannot be used with --router, which has the experts")
    return flags


def _take_token(file: str | None) -> str | None:
    """Returns the callers' token, and leaves the router's where its client will look."""
    token = read_token(file)
    os.environ.pop("MOEGATE_TOKEN", None)
    if "MOEGATE_ROUTER_TOKEN" in os.environ:
        os.environ["MOEGATE_TOKEN"] = os.environ["MOEGATE_ROUTER_TOKEN"]
    return token


def _bind(address: str) -> socket.socket:
    """Takes the address. Connections to it wait until the model has loaded."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or int(port) > 65535:
        raise ValueError(f"--listen needs HOST:PORT, not {address!r}")
    try:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        raise OSError(f"cannot listen on {address}: {error.strerror}") from None
    # Connections inherit this. Without it, a streamed token could wait for the previous one's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _serve(flags: argparse.Namespace) -> None:
    token = _take_token(flags.token_file)
    if not (is_loopback(flags.listen) or flags.insecure or (token and flags.tls_cert)):
        raise ValueError(
            f"{flags.listen} is outside loopback, so it needs --tls-cert, --tls-key and "
            "--token-file, or else --insecure"
        )
    if not flags.router and not library.is_installed():
        raise ValueError(
            "this is the pure Python package, so it needs --router; to run the experts here, "
            "install the package at the root of the repository: pip install '.[serve]'"
        )
    with _bind(flags.listen) as listener:
        try:
            from moegate.server import startup
        except ModuleNotFoundError as error:
            raise ValueError(f"it needs {error.name}: install moegate[serve]") from None
        startup.serve(flags, listener, token)


def main(arguments: Sequence[str]) -> int:
    try:
        _serve(_parse(arguments))
    except KeyboardInterrupt:
        return 130
    except (MoegateError, OSError, ValueError) as error:
        print(f"moegate serve: {error}", file=sys.stderr)
        return 1
    return 0
