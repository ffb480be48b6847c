"""Chooses a sequence's next token, with transformers' logits processors."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers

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
        self._generator = torch.Generator().manual_seed(seed % 2**64)
        self._biased = torch.tensor(list(sampling.logit_bias), dtype=torch.long)
        self._bias = torch.tensor(list(sampling.logit_bias.values()), dtype=torch.float32)
        self._filters: list[Any] = []
        if sampling.top_k > 0:
            self._filters.append(transformers.TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            self._filters.append(transformers.TopPLogitsWarper(sampling.top_p))
        if sampling.min_p > 0:
            self._filters.append(transformers.MinPLogitsWarper(sampling.min_p))

    def choose(self, logits: torch.Tensor, tokens: Sequence[int], prompt_length: int) -> int:
        """`logits` are f32, [vocabulary]. `tokens` is the whole sequence so far."""
        sampling = self._sampling
        if not logits.max().isfinite():
            raise FloatingPointError("the model's logits are not finite")
        scores: Any = logits.index_add(0, self._biased, self._bias)[None]
        if sampling.repetition_penalty != 1:
            penalty = transformers.RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)
            history: Any = torch.tensor([tokens])
            scores = penalty(history, scores)
        if sampling.presence_penalty or sampling.frequency_penalty:
            # As in OpenAI's API, these count only the tokens that were generated.
            new = torch.tensor(tokens[prompt_length:], dtype=torch.long)
            counts = new.bincount(minlength=len(logits))
            scores -= sampling.frequency_penalty * counts + sampling.presence_penalty * (counts > 0)
        if sampling.temperature == 0:
            return int(scores.argmax())
        # Subtracting the best score first keeps a tiny temperature from overflowing.
        scores = (scores - scores.max()) / max(sampling.temperature, 1e-30)
        for keep_likely in self._filters:
            scores = keep_likely(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._generator))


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
