"""Runs a whole model with its attention on the GPU, and compares it with the local model.

First every expert is on the GPU too, and then half of them are on the CPU.
"""

import statistics
import time
from pathlib import Path
from typing import Any

import torch
import transformers

import moegate
from benchmarks.suite.peers import GRANITE
from benchmarks.suite.report import Report, Row
from tests.cluster import Cluster

NEW_TOKENS = 16
PROMPT_TOKENS = 12
BATCHES = (1, 8)
ROUNDS = 3


def generate_checkpoint(folder: Path, device: str, dry_run: bool) -> None:
    """Saves a model of granite-3.1-1b-a400m's shape, with random bf16 weights."""
    config = GRANITE.config(
        vocab_size=99 if dry_run else 49155,
        num_hidden_layers=1 if dry_run else 24,
        num_attention_heads=16,
        num_key_value_heads=8,
        attention_multiplier=1 / 64,
        pad_token_id=0,
    )
    if dry_run:
        config.hidden_size, config.intermediate_size = 64, 32
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)


def generate(model: Any, prompts: torch.Tensor) -> torch.Tensor:
    tokens: torch.Tensor = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
    )
    return tokens.cpu()


def step_ms(model: Any, prompts: torch.Tensor) -> float:
    """Returns the time for each new token of the batch, counting the prompt's processing."""
    start = time.perf_counter()
    generate(model, prompts)
    return 1000 * (time.perf_counter() - start) / NEW_TOKENS


def logit_error(model: Any, prompts: torch.Tensor, expected: torch.Tensor) -> float:
    """Returns the relative L2 error of the logits."""
    return float((model(prompts).logits.float() - expected).norm() / expected.norm())


def run(report: Report, device: str, folder: Path, model: Path | None, dry_run: bool) -> None:
    if model is None:
        model = folder
        generate_checkpoint(model, device, dry_run)

    def load_local(dtype: torch.dtype) -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype).to(device)

    local = load_local(torch.float32)
    local.set_experts_implementation("eager")
    prompts = torch.randint(
        3, local.config.vocab_size, (max(BATCHES), PROMPT_TOKENS), generator=torch.manual_seed(1)
    ).to(device)
    logits, tokens = local(prompts).logits, generate(local, prompts[:2])
    local = load_local(torch.bfloat16)
    # Rounding changes some choices of expert, so no bf16 model stays close to the f32 one.
    local_error = logit_error(local, prompts, logits)

    for case, devices in (("all on the GPU", device), ("half on the CPU", f"{device},cpu")):
        with Cluster() as cluster:
            router = cluster.start("up", model, "--devices", devices).address
            remote = moegate.from_pretrained(model, router, dtype=torch.float32).to(device)
            error = logit_error(remote, prompts, logits)
            assert error <= 1e-4, f"{case}: the f32 logits differ by {error}"
            assert torch.equal(generate(remote, prompts[:2]), tokens), f"{case}: other tokens"
            remote = moegate.from_pretrained(model, router, dtype=torch.bfloat16).to(device)
            bf16_error = logit_error(remote, prompts, logits)
            print(
                f"Experts {case}: the same greedy tokens in f32. Logits are off by {error:.1e} "
                f"in f32, and by {bf16_error:.1e} in bf16, where the local model's are off by "
                f"{local_error:.1e}."
            )
            assert bf16_error <= 2 * local_error, f"{case}: the bf16 logits are too far off"
            for batch in BATCHES:
                times: dict[str, list[float]] = {"ours": [], "grouped_mm": [], "batched_mm": []}
                for _ in range(1 if dry_run else ROUNDS):
                    for name, samples in times.items():
                        if name != "ours":
                            local.set_experts_implementation(name)
                        samples.append(
                            step_ms(remote if name == "ours" else local, prompts[:batch])
                        )
                ours, *peers = map(statistics.median, times.values())
                report.add(
                    Row("model", f"a step of generation, {case}", batch, ours, min(peers)),
                    {"2x the peer": 2 * ours <= min(peers)} if devices == device else None,
                )
