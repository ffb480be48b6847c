"""The layer shapes that the suite times, and the peer that it compares with: transformers."""

import dataclasses
import importlib
import itertools
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers


@dataclasses.dataclass(frozen=True)
class Shape:
    family: str
    hidden: int
    width: int
    experts: int
    top_k: int

    def flags(self) -> list[str]:
        """Returns the flags that give kernel_benchmark this shape."""
        sizes = {
            "hidden": self.hidden,
            "width": self.width,
            "experts": self.experts,
            "top-k": self.top_k,
        }
        activation = {"gpt_oss": ["--clamped"], "switch_transformers": ["--relu"]}
        return [f"--{name}={size}" for name, size in sizes.items()] + activation.get(
            self.family, []
        )

    def config(self, **settings: Any) -> Any:
        """Returns a transformers config. Families name the sizes differently, so all are set."""
        names = {
            "hidden_size d_model": self.hidden,
            "intermediate_size moe_intermediate_size d_ff": self.width,
            "num_experts num_local_experts": self.experts,
            "num_experts_per_tok": self.top_k,
        }
        sizes = {name: size for aliases, size in names.items() for name in aliases.split()}
        return transformers.AutoConfig.for_model(self.family, **sizes, **settings)


QWEN3 = Shape("qwen3_moe", 2048, 768, 128, 8)
MIXTRAL = Shape("mixtral", 4096, 14336, 8, 2)
GPT_OSS = Shape("gpt_oss", 2880, 2880, 32, 4)
GRANITE = Shape("granitemoe", 1024, 512, 32, 8)


def shapes(seed: int) -> dict[str, Shape]:
    """Returns the shapes other than Qwen3's. `seed` picks one whose sizes are all odd."""
    draw = random.Random(seed)
    odd = [
        draw.randrange(low, high) | 1 for low, high in ((900, 3000), (400, 1500), (20, 90), (2, 7))
    ]
    return {
        "granite-1b": GRANITE,
        "Mixtral": MIXTRAL,
        "gpt-oss-20b": GPT_OSS,
        "Switch-base": Shape("switch_transformers", 768, 3072, 8, 1),
        "odd " + "/".join(map(str, odd)): Shape("qwen3_moe", *odd),
    }


def fill(module: torch.nn.Module) -> None:
    """Fills the parameters quickly, by repeating a block of random values of prime length."""
    run = torch.randn(1_000_003) / 50
    for parameter in module.parameters():
        run = run.to(parameter)
        for part in torch.split(parameter.view(-1), len(run)):
            part.copy_(run[: len(part)])


def save_model(shape: Shape, folder: Path) -> Any:
    """Creates a one-layer model in bf16, saves it in `folder`, and returns it."""
    config = shape.config(vocab_size=8, num_hidden_layers=1, norm_topk_prob=True)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    fill(model.to_empty(device="cpu").eval())
    model.save_pretrained(folder)
    return model


class Peer:
    """transformers' experts module for a shape, without its gate.

    Calls cycle through copies that total at least `min_bytes`, so that weights are not in cache.
    """

    def __init__(
        self, shape: Shape, dtype: torch.dtype, device: str = "cpu", min_bytes: int = 2 << 30
    ) -> None:
        self._shape, self._dtype, self._device = shape, dtype, device
        self._config = shape.config()
        source = importlib.import_module(
            f"transformers.models.{shape.family}.modeling_{shape.family}"
        )
        experts_class = getattr(source, type(self._config).__name__.replace("Config", "Experts"))
        self._copies: list[Any] = []
        while sum(p.nbytes for copy in self._copies for p in copy.parameters()) < min_bytes:
            with torch.device("meta"):
                copy = experts_class(self._config)
            self._copies.append(copy.to(dtype).to_empty(device=device).eval())
            fill(self._copies[-1])
        self._next_copy = itertools.cycle(self._copies)

    def implementations(self, tokens: int) -> list[str]:
        if self._shape.family == "switch_transformers":
            return ["eager"]
        # batched_mm copies an expert's weights for each token, which only a GPU can afford, and
        # only for a few tokens.
        return ["eager", "grouped_mm"] + ["batched_mm"] * (self._device != "cpu" and tokens <= 16)

    def prepare(self, implementation: str, tokens: int, zipf: float | None) -> Callable[[], object]:
        """Returns a call on new tokens and routing. With no `zipf`, routing is round-robin."""
        shape = self._shape
        self._config._experts_implementation = implementation
        ranks = torch.randperm(shape.experts)
        if zipf is None:
            ids = ranks[torch.arange(tokens * shape.top_k).view(tokens, -1) % shape.experts]
        else:
            ids = torch.multinomial(((ranks + 1.0) ** -zipf).expand(tokens, -1), shape.top_k)
        ids = ids.to(self._device)
        if shape.family == "switch_transformers":
            ids = torch.nn.functional.one_hot(ids, shape.experts)
        options: dict[str, Any] = {"dtype": self._dtype, "device": self._device}
        x = torch.randn(tokens, shape.hidden, **options)
        weights = torch.full((tokens, shape.top_k), 1 / shape.top_k, **options)
        copy = next(self._next_copy)
        return lambda: copy(x, ids, weights)

    def best_ms(self, tokens: int, zipf: float | None, median_ms: Callable[[Any], float]) -> float:
        """Returns the fastest implementation's time, skipping any that cannot run this shape."""
        best = math.inf
        for name in self.implementations(tokens):
            try:
                best = min(best, median_ms(lambda name=name: self.prepare(name, tokens, zipf)))
            except RuntimeError:
                if name == "eager":
                    raise
        return best
