"""Times `moegate serve` and llama.cpp's server through HTTP, with sampling, on the same cores.

Both are loaded at once, and take turns with the same requests of random tokens. Rates are medians,
in tokens per second.
"""

import argparse
import concurrent.futures
import http.client
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from benchmarks.llama_cpp import LlamaCpp
from tests.cluster import Cluster, Server, eventually, free_address, http_get

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
STREAMS, LONG_CONTEXT = 16, 4000
# llama.cpp's defaults. The bias keeps token 0 from ending an answer.
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "logit_bias": {0: -100}}
PEER_TYPES = {None: "BF16", "int8": "Q8_0", "int4": "Q4_K_M"}


def save_qwen3_layers(folder: Path, tokenizer_folder: Path) -> None:
    """Saves four layers of Qwen3-30B-A3B's shape, with random weights and granite's vocabulary."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    config = transformers.Qwen3MoeConfig(
        num_hidden_layers=4, head_dim=128, vocab_size=len(tokenizer), norm_topk_prob=True
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        # With larger embeddings, tokens differ enough to spread over the experts.
        model.get_input_embeddings().weight.normal_()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def complete(address: str, prompt: int, new: int, seed: str) -> tuple[float, float]:
    """Returns the seconds until the first token of a streamed answer, and until its end."""
    tokens = random.Random(seed).choices(range(100, 49000), k=prompt)
    body = {"model": "model", "prompt": tokens, "max_tokens": new, "seed": 1, "stream": True}
    body |= SAMPLING | {"stream_options": {"include_usage": True}}
    connection = http.client.HTTPConnection(address)
    start = time.perf_counter()
    connection.request("POST", "/v1/completions", json.dumps(body))
    events = [(time.perf_counter(), line) for line in connection.getresponse() if line.strip()]
    usage = json.loads(events[-2][1].removeprefix(b"data: "))["usage"]
    if usage["completion_tokens"] != new or usage["prompt_tokens_details"]["cached_tokens"] > 1:
        raise RuntimeError(f"{address} did other work than was asked: {usage}")
    return events[0][0] - start, events[-1][0] - start


def prompt_rate(address: str, seed: str) -> list[float]:
    return [256 / complete(address, 256, 1, seed)[0]]


def stream_rate(address: str, seed: str) -> list[float]:
    first, last = complete(address, 16, 65, seed)
    return [64 / (last - first)]


def batch_rate(address: str, seed: str) -> list[float]:
    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(lambda stream: complete(address, 2, 32, f"{seed} {stream}"), range(STREAMS)))
    return [STREAMS * 32 / (time.perf_counter() - start)]


def long_rates(address: str, seed: str) -> list[float]:
    first, last = complete(address, LONG_CONTEXT, 33, seed)
    return [LONG_CONTEXT / first, 32 / (last - first)]


CASES: dict[str, tuple[Callable[[str, str], list[float]], list[str]]] = {
    "prompt": (prompt_rate, ["A 256-token prompt"]),
    "stream": (stream_rate, ["One stream"]),
    "batch": (batch_rate, [f"{STREAMS} streams"]),
    "long": (long_rates, [f"A {LONG_CONTEXT}-token prompt", "One stream after it"]),
}


def start(cluster: Any, name: str, address: str, binary: object, *arguments: object) -> Any:
    began = time.perf_counter()
    server = Server(*arguments, binary=binary)
    cluster.servers.append(server)

    def is_ready() -> bool:
        if server.process.poll() is not None:
            raise RuntimeError(server.log())
        try:
            return bool(http_get(f"http://{address}/health"))
        except OSError:
            time.sleep(0.05)
            return False

    eventually(is_ready, timeout=300)
    complete(address, 4, 1, "first")
    print(f"{name} gave its first token {time.perf_counter() - began:.1f} s after its start")
    return server


def compare(flags: argparse.Namespace, model: Path, peer: LlamaCpp, gguf: Path) -> None:
    ours, theirs = free_address(), free_address()
    threads = len(os.sched_getaffinity(0))
    with Cluster() as cluster:
        serve = ["serve", model, "--listen", ours, "--name=model", "--device=cpu", "--devices=cpu"]
        serve += ["--quantize", flags.quantize] * bool(flags.quantize)
        server = start(cluster, "moegate", ours, sys.executable, "-m", "moegate", *serve)
        print(f"Its peak memory so far is {server.peak_memory() / 1e6:.0f} MB")
        start(
            *(cluster, "llama.cpp", theirs, peer.programs / "llama-server", "--model", gguf),
            *("--port", theirs.rpartition(":")[2], "--threads", threads, "--parallel", STREAMS),
            *("--ctx-size", STREAMS * 4096, "--cache-ram", 0, "--offline"),
            *flags.peer_flags.split(),
        )
        print(f"{'':28} {'moegate':>8} {'llama.cpp':>10} {'ratio':>6}")
        for case in flags.cases:
            measure, names = CASES[case]
            rates: dict[str, list[list[float]]] = {ours: [], theirs: []}
            for turn in range(1 if case == "long" else flags.rounds):
                for address, samples in rates.items():
                    time.sleep(0.3)  # Lets the other's threads stop spinning.
                    samples.append(measure(address, f"{case} {turn}"))
            for index, name in enumerate(names):
                a, b = (statistics.median(row[index] for row in rates[key]) for key in rates)
                print(f"{name:28} {a:8.1f} {b:10.1f} {a / b:6.2f}", flush=True)
        weights = sum(file.stat().st_size for file in model.glob("*.safetensors"))
        print(f"Peak memory: {server.peak_memory() / 1e6:.0f} MB; weights: {weights / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=("granite", "qwen3"), default="granite")
    parser.add_argument("--quantize", choices=("int8", "int4"))
    parser.add_argument("--avx2", action="store_true", help="turn AVX-512 off in both")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-flags", default="", help="further flags of llama-server")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/moegate/llama.cpp")
    flags = parser.parse_args()
    if flags.avx2:
        os.environ |= {"MOEGATE_CPU_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}
    peer = LlamaCpp(flags.folder, flags.avx2)
    model = Path(huggingface_hub.snapshot_download(GRANITE))
    if flags.model == "qwen3":
        granite, model = model, flags.folder / "qwen3"
        if not (model / "tokenizer.json").exists():
            save_qwen3_layers(model, granite)
    compare(flags, model, peer, peer.convert(model, flags.model, PEER_TYPES[flags.quantize]))


if __name__ == "__main__":
    main()
