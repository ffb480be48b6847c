"""Opens a gRPC channel to a router, with its options and credentials."""

import dataclasses
import ipaddress
import json
import os
import re
from pathlib import Path
from typing import Any

import grpc

DEFAULT_ROUTER = "127.0.0.1:7070"

# How long a router has to report a passed deadline itself, before the client stops waiting.
GRACE_SECONDS = 0.05
# A connection is replaced at this age, so that clients find new routers and new certificates.
CONNECTION_SECONDS = 30.0
# A silent router is pinged after this long, and has twice as long to answer the ping.
KEEPALIVE_MS = 10_000

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A proxy set for downloads must not get activations.
    ("grpc.enable_http_proxy", 0),
    # Transparent retries would keep a copy of what each stream has sent.
    ("grpc.enable_retries", 0),
    # A new channel must connect at once, and not inherit an old one's backoff.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # Clients that use the same DNS name spread over its addresses.
    (
        "grpc.service_config",
        json.dumps({"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": True}}]}),
    ),
)

File = str | os.PathLike[str] | None


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_pem(path: str | os.PathLike[str]) -> bytes:
    if "-----BEGIN" in os.fspath(path):  # The error for a missing file would print the key.
        raise ValueError("a TLS setting holds PEM text; it must hold a file's path")
    return Path(path).read_bytes()


def read_token(file: File) -> str | None:
    """Returns the token in `file`, or without one that in MOEGATE_TOKEN, if it is set."""
    token = os.environ.get("MOEGATE_TOKEN") if file is None else Path(file).read_text("utf-8-sig")
    if token is None:
        return None
    if not re.fullmatch("[!-~]+", token.strip()):
        raise ValueError("a token must be one word of visible ASCII characters")
    return token.strip()


@dataclasses.dataclass(frozen=True)
class Access:
    """Credentials for a router. Each that is left out comes from its environment variable.

    Attributes:
        tls_ca: turns TLS on, and is the authority to trust. MOEGATE_TLS_CA.
        tls_cert: a client certificate. MOEGATE_TLS_CERT.
        tls_key: its private key. MOEGATE_TLS_KEY.
        token_file: holds the router's token. MOEGATE_TOKEN_FILE, or MOEGATE_TOKEN for the token.
        insecure: allows a token to go beyond loopback without TLS.
    """

    tls_ca: File = None
    tls_cert: File = None
    tls_key: File = None
    token_file: File = None
    insecure: bool = False

    def open(self, address: str, library: Any = grpc) -> tuple[Any, tuple[tuple[str, str], ...]]:
        """Returns a new channel of `grpc` or `grpc.aio`, and the metadata that its calls need."""
        ca, cert, key = (
            None if (path := self._path(name)) is None else _read_pem(path)
            for name in ("tls_ca", "tls_cert", "tls_key")
        )
        if (cert is None) != (key is None) or (cert is not None and ca is None):
            raise ValueError("a client certificate needs all of tls_cert, tls_key and tls_ca")
        token = read_token(self._path("token_file"))
        metadata = () if token is None else (("authorization", "Bearer " + token),)
        options = (
            *_OPTIONS,
            ("grpc.keepalive_time_ms", KEEPALIVE_MS),
            ("grpc.keepalive_timeout_ms", 2 * KEEPALIVE_MS),
            ("grpc.http2.ping_timeout_ms", 2 * KEEPALIVE_MS),
        )
        if ca is not None:
            credentials = grpc.ssl_channel_credentials(ca, key, cert)
            return library.secure_channel(address, credentials, options), metadata
        if metadata and not self.insecure and not is_loopback(address):
            raise ValueError(
                f"refusing to send a token to {address} without TLS; set tls_ca, or insecure"
            )
        return library.insecure_channel(address, options), metadata

    def _path(self, name: str) -> File:
        path: File = getattr(self, name)
        if path is None:
            name = "MOEGATE_" + name.upper()
            path = os.environ.get(name)
        if path == "":  # An unset shell variable must not silently turn TLS or the token off.
            raise ValueError(f"{name} is empty")
        return path
