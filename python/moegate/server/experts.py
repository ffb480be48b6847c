"""Finds the model's files, and connects to its experts or loads them."""

import argparse
from pathlib import Path

import torch
import tqdm

from moegate.client.blocking_client import Client
from moegate.client.channel import Access
from moegate.native import library
from moegate.native.pool import up
from moegate.server.download import find_or_download


def fetch_model(flags: argparse.Namespace) -> Path:
    if flags.router or flags.experts:
        return find_or_download(flags.model, None)
    gpus = range(0 if flags.devices == "cpu" else torch.cuda.device_count())
    on_gpus = sum(torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus)
    return find_or_download(flags.model, library.available_memory() + on_gpus, flags.quantize)


def connect(flags: argparse.Namespace, folder: Path, model_on_cpu: bool) -> Client:
    cert, key = (flags.tls_cert, flags.tls_key) if flags.tls_ca else (None, None)
    if flags.router:
        access = Access(flags.tls_ca, cert, key, flags.router_token_file, flags.insecure)
        client = Client(flags.router, access=access)
        if flags.quantize and flags.quantize != (theirs := client.describe().quantize):
            raise ValueError(
                f"--quantize {flags.quantize} needs a router that has the same, but this one has "
                f"{theirs or 'none'}"
            )
        return client
    with tqdm.tqdm(desc="Loading experts", unit="B", unit_scale=True, disable=None) as bar:

        def show(loaded: int, total: int) -> None:
            bar.total = total
            bar.update(loaded - bar.n)

        return up(
            folder,
            threads=flags.threads,
            progress=show,
            quantize=flags.quantize,
            devices=flags.devices or ("none" if flags.experts else None),
            experts=flags.experts,
            model_on_cpu=model_on_cpu,
            tls_ca=flags.tls_ca,
            tls_cert=cert,
            tls_key=key,
            expert_token_file=flags.expert_token_file,
            insecure=flags.insecure,
        )
