"""Times greedy generation in bf16 on `moegate.up`, through a router, and with the local model.

The client, router and service share this machine's cores. Remote and local runs alternate, and the
local model is timed with each of transformers' two CPU implementations of experts. Finally the
client's peak memory is measured.
"""

import argparse
import statistics
import subprocess
import sys
import time
from typing import Any

import torch
import transformers

import moegate
from tests.cluster import Cluster

ROUNDS = 3
NEW_TOKENS = 32
TOPICS = ["tides", "sourdough", "compilers", "the violin", "glaciers", "chess", "bees", "Rome"]


def tokens_per_second(model: Any, batch: Any) -> float:
    """Returns the new tokens per second, counting the time to process the prompt."""
    time.sleep(0.3)  # Lets the previous variant's threads stop spinning.
    start = time.perf_counter()
    model.generate(**batch, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False)
    return len(batch["input_ids"]) * NEW_TOKENS / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    local = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)

    with Cluster() as cluster:
        up = cluster.start("up", arguments.model, "--devices", "cpu")
        remote = moegate.from_pretrained(arguments.model, up.address, dtype=torch.bfloat16)
        pool = moegate.up(arguments.model, devices="cpu")
        models = {"up": moegate.from_pretrained(arguments.model, pool, dtype=torch.bfloat16)}
        models |= {"router": remote, "eager": local, "grouped_mm": local}
        print(f"{torch.get_num_threads()} threads; median tokens/s")
        print("batch", *(f"{variant:>10}" for variant in models), "speed-ups")
        for size in arguments.batches:
            prompts = [
                f"Here is what everyone should know about {TOPICS[i % 8]}:" for i in range(size)
            ]
            batch = tokenizer(prompts, return_tensors="pt", padding=True)
            rates: dict[str, list[float]] = {variant: [] for variant in models}
            for _ in range(1 + ROUNDS):
                for variant, model in models.items():
                    if model is local:
                        local.set_experts_implementation(variant)
                    rates[variant].append(tokens_per_second(model, batch))
            medians = [statistics.median(samples[1:]) for samples in rates.values()]
            speedups = (f"{rate / max(medians[2:]):.2f}x" for rate in medians[:2])
            print(f"{size:5}", *(f"{rate:10.1f}" for rate in medians), *speedups, flush=True)
        for dtype in ("bfloat16", "float32"):
            command = [sys.executable, "tests/client_memory.py", arguments.model, up.address, dtype]
            used, weights = map(
                int, subprocess.check_output(command, stderr=subprocess.DEVNULL).split()
            )
            print(
                f"Peak client memory in {dtype}: {used / 1e6:.0f} MB, "
                f"{used / weights:.2f}x its weights"
            )


if __name__ == "__main__":
    main()
