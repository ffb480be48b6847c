"""Chooses a sequence's next token, from the distribution that transformers' `generate` would."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from transformers import RepetitionPenaltyLogitsProcessor

# The keys of a generation config that do not bear on which tokens are generated.
_INERT_KEYS = {
    "_from_model_config",
    "bos_token_id",
    "cache_implementation",
    "output_attentions",
    "output_hidden_states",
    "output_logits",
    "output_scores",
    "pad_token_id",
    "return_dict_in_generate",
    "transformers_version",
    "use_cache",
}
# These do nothing at a value of 1. Any other key does nothing at 0, or if it is empty.
_NEUTRAL_AT_ONE = {
    "encoder_repetition_penalty",
    "guidance_scale",
    "length_penalty",
    "num_beam_groups",
    "num_beams",
    "num_return_sequences",
    "typical_p",
}


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How to choose tokens. A temperature of 0 takes the likeliest, and a `top_k` of 0 is off."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0
    logit_bias: Mapping[int, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Defaults:
    """What a model's generation config asks for."""

    sampling: Sampling
    end_tokens: frozenset[int]
    max_new_tokens: int | None
    # A limit on the prompt and the new tokens together.
    max_length: int | None

    @staticmethod
    def read(config: Any) -> "Defaults":
        """Raises ValueError if the config has a setting that would have to be ignored."""
        keys = {key: value for key, value in config.to_diff_dict().items() if value is not None}
        temperature = keys.pop("temperature", 1.0)
        samples = keys.pop("do_sample", False)
        if samples:
            keys.setdefault("top_k", 50)  # as `generate` does
        sampling = Sampling(
            temperature if samples else 0,
            **{
                name: keys.pop(name)
                for name in ("top_k", "top_p", "min_p", "repetition_penalty")
                if name in keys
            },
        )
        end = keys.pop("eos_token_id", [])
        defaults = Defaults(
            sampling,
            frozenset([end] if isinstance(end, int) else end),
            keys.pop("max_new_tokens", None),
            keys.pop("max_length", None),
        )
        active = {key for key, v in keys.items() if (v != 1 if key in _NEUTRAL_AT_ONE else v)}
        if unknown := sorted(active - _INERT_KEYS):
            raise ValueError(
                f"the model's generation config sets {', '.join(unknown)}, which serve does not "
                "implement; remove that from generation_config.json to serve without it"
            )
        return defaults


class Sampler:
    """Samples for one sequence. Its draws depend only on `seed`, whoever else is being served."""

    def __init__(self, sampling: Sampling, seed: int) -> None:
        self._sampling = sampling
        self._random = random.Random(seed % 2**64)
        self._biased = np.array(list(sampling.logit_bias), int)
        self._bias = np.array(list(sampling.logit_bias.values()), np.float32)

    def choose(self, logits: torch.Tensor, tokens: Sequence[int], prompt_length: int) -> int:
        """`logits` are f32, [vocabulary]. `tokens` is the whole sequence so far."""
        sampling = self._sampling
        # On one row, NumPy is several times as fast as torch.
        scores = logits.numpy().copy()
        if not np.isfinite(scores.max()):
            raise FloatingPointError("the model's logits are not finite")
        scores[self._biased] += self._bias
        if sampling.repetition_penalty != 1:
            penalty: Any = RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)
            scores = penalty(torch.tensor([tokens]), torch.from_numpy(scores)[None]).numpy()[0]
        if sampling.presence_penalty or sampling.frequency_penalty:
            # As in OpenAI's API, these count only the tokens that were generated.
            new, counts = np.unique(np.array(tokens[prompt_length:], int), return_counts=True)
            scores[new] -= sampling.frequency_penalty * counts + sampling.presence_penalty
        return int(scores.argmax()) if sampling.temperature == 0 else self._draw(scores)

    def _draw(self, scores: npt.NDArray[np.float32]) -> int:
        """Applies top-k, top-p and min-p in that order, as transformers does.

        Its own filters sort the whole vocabulary, which can take as long as the model's step.
        """
        sampling = self._sampling
        ids = None
        if 0 < sampling.top_k < len(scores):
            ids = np.flatnonzero(scores >= np.partition(scores, -sampling.top_k)[-sampling.top_k])
            scores = scores[ids]
        # Subtracting the best score first keeps a tiny temperature from overflowing.
        with np.errstate(over="ignore"):
            weights = np.exp((scores - scores.max()) / max(sampling.temperature, 1e-30))
        least = sampling.min_p
        if sampling.top_p < 1:
            total = weights.sum(dtype=np.float64)
            # The tokens that this leaves out have less than 1 - top_p of the weight between them.
            likely = np.sort(weights[weights >= (1 - sampling.top_p) * total / len(weights) / 2])
            sums = likely[::-1].cumsum(dtype=np.float64)
            least = max(least, likely[::-1][sums[:-1].searchsorted(sampling.top_p * total)])
        bounds = np.where(weights >= least, weights, 0).cumsum(dtype=np.float64)
        drawn = bounds.searchsorted(self._random.random() * bounds[-1], "right")
        return int(drawn if ids is None else ids[drawn])


@dataclasses.dataclass(frozen=True)
class Logprobs:
    """The model's own log-probabilities at one position, before any sampling setting."""

    token: int
    logprob: float
    # The likeliest tokens there, best first.
    top: list[tuple[int, float]]


def score(logits: torch.Tensor, tokens: Sequence[int], top: int) -> list[Logprobs]:
    """Row i of `logits`, which is [len(tokens), vocabulary], predicts tokens[i]."""
    logprobs = logits.log_softmax(-1)
    if logprobs.isnan().any():
        raise FloatingPointError("the model's logits are not finite")
    logprobs.clamp_(min=-9999)  # JSON has no infinity. This is OpenAI's stand-in.
    values, ids = logprobs.topk(min(top, logprobs.shape[-1]))
    return [
        Logprobs(token, float(row[token]), list(zip(best, likelihoods, strict=True)))
        for token, row, best, likelihoods in zip(
            tokens, logprobs, ids.tolist(), values.tolist(), strict=True
        )
    ]
