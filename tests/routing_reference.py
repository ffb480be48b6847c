"""Every routing rule, slowly, in f64 and one token at a time, from docs/routing.md."""

import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

import torch


def bits(key, *path):
    for number in path:
        key = (key + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def uniform(key, *path):
    return (bits(key, *path) >> 40) / 2**24


def softmax(logits):
    """Of a dict."""
    top = max(logits.values())
    total = sum(math.exp(value - top) for value in logits.values())
    return {name: math.exp(value - top) / total for name, value in logits.items()}


def descending(keys):
    return sorted(keys, key=lambda name: (-keys[name], name))


@dataclass
class Token:
    # By expert.
    p: dict
    # The experts that it may use, in its order of preference.
    order: list
    # By group, under a hierarchical gate.
    group_p: dict
    experts: list = field(default_factory=list)
    # The slots that do not run.
    lost: set = field(default_factory=set)


class Reference:
    """Routes [sequences, length, hidden] through layer 0 of an OwnModel."""

    def __init__(self, model, x, mask, modality=None, **options):
        self.model, self.config, self.options = model, model.config, options
        self.count = self.config["num_experts"]
        self.groups = self.config.get("num_groups", 0)
        self.size = self.count // max(self.groups, 1)
        self.rule = options.get("routing", "top-k")
        self.k = options.get("top_k", self.config["num_experts_per_tok"])
        self.k = {"gshard": 2, "top-p": options.get("min_k", 1)}.get(self.rule, self.k)
        self.key = bits(options.get("seed", 0), 0)
        draws = {e: uniform(self.key, 0, e) for e in range(self.count)}
        self.absent = {
            e for e in descending(draws)[self.k :] if draws[e] < options.get("expert_dropout", 0)
        }

        self.tokens = {}
        for place, index in enumerate(map(tuple, mask.nonzero().tolist())):
            signs = sum(1 << i for i, value in enumerate(x[index][:32]) if value < 0)
            key = bits(self.key, 1, place << 32 | signs)
            token = self.tokens[index] = self.score(
                x[index], key, None if modality is None else modality[index]
            )
            if self.rule != "expert-choice":
                self.select(token, key)

        self.capacity, self.dropped, self.rerouted = None, Counter(), Counter()
        self.chosen = self.running()
        by_sequence = options.get("capacity_scope") == "sequence"
        for sequence in range(len(x) if by_sequence else 1):
            scope = [
                t for index, t in self.tokens.items() if not by_sequence or index[0] == sequence
            ]
            if self.rule == "expert-choice":
                self.let_experts_choose(scope)
            elif "capacity" in options or "capacity_factor" in options:
                self.limit(scope)
        self.served = self.running()
        if self.rule == "expert-choice":
            self.chosen = self.served

    def running(self):
        return Counter(
            e
            for t in self.tokens.values()
            for slot, e in enumerate(t.experts)
            if slot not in t.lost
        )

    def explores(self, key):
        return uniform(key, 0) < self.options.get("epsilon", 0)

    def logits(self, name, row, first=0):
        return dict(enumerate(self.model.linear("layers.0." + name, row).tolist(), first))

    def score(self, row, key, modality):
        logits, group_p = self.logits("gate", row), {}
        if self.groups:
            group_p = softmax(logits)
            keys = {g: uniform(key, 3, g) for g in logits} if self.explores(key) else logits
            members = {g: range(g * self.size, (g + 1) * self.size) for g in logits}
            ranked = descending(keys | {g: -math.inf for g in keys if {*members[g]} <= self.absent})
            p, allowed = {e: group_p[g] / self.size for g in logits for e in members[g]}, []
            for g in ranked[: self.config["num_groups_per_tok"]]:
                inner = softmax(self.logits(f"group_gates.{g}", row, g * self.size))
                p |= {e: group_p[g] * value for e, value in inner.items()}
                allowed += inner
        else:
            allowed = list(logits)
            if modality is not None:
                allowed = self.config["modality_experts"][modality] + self.config["common_experts"]
            p = dict.fromkeys(logits, 0) | softmax({e: logits[e] for e in allowed})
        return Token(p, descending({e: p[e] for e in allowed if e not in self.absent}), group_p)

    def take(self, token, count):
        if not self.groups or self.rule != "top-k":
            return token.order[:count]
        each = self.k // self.config["num_groups_per_tok"]
        return [
            e
            for i, e in enumerate(token.order)
            if sum(other // self.size == e // self.size for other in token.order[:i]) < each
        ]

    def select(self, token, key):
        count = self.k
        if self.rule == "top-p":
            while count < min(len(token.order), self.options.get("max_k", self.count)) and (
                self.options["top_p"] == 1
                or sum(token.p[e] for e in token.order[:count]) <= self.options["top_p"]
            ):
                count += 1
        if self.explores(key):
            token.order = descending({e: uniform(key, 2, e) for e in token.order})
        token.experts = self.take(token, count)
        if self.rule == "gshard" and len(token.experts) == 2:
            first, second = (token.p[e] for e in token.experts)
            if uniform(key, 1) >= 2 * second / (first + second):
                token.lost.add(1)

    def places(self, pairs, factor):
        capacity = self.options.get("capacity") or math.ceil(
            Fraction(str(factor)) * pairs / self.count
        )
        capacity = max(capacity, self.options.get("min_capacity", 0))
        self.capacity = max(capacity, self.capacity or 0)
        return capacity

    def let_experts_choose(self, scope):
        capacity = self.places(len(scope), self.options.get("capacity_factor", self.k))
        for e in range(self.count):
            willing = [token for token in scope if e in token.order]
            for token in sorted(willing, key=lambda token: -token.p[e])[:capacity]:
                token.experts = descending({other: token.p[other] for other in [*token.experts, e]})

    def limit(self, scope):
        pairs = [(token, slot) for token in scope for slot in range(len(token.experts))]
        asked = len(pairs) if self.rule == "top-p" else self.k * len(scope)
        room = [self.places(asked, self.options.get("capacity_factor"))] * self.count
        priority = self.options.get("priority", "rank" if self.rule == "gshard" else "score")
        if priority == "score":
            pairs.sort(key=lambda pair: -pair[0].p[pair[0].experts[pair[1]]])
        elif priority == "rank":
            pairs.sort(key=lambda pair: pair[1])
        overflow = []
        for token, slot in pairs:
            if slot in token.lost:
                continue
            if room[token.experts[slot]] > 0:
                room[token.experts[slot]] -= 1
            else:
                overflow.append((token, slot))
        for token, slot in overflow:
            others = [e for e in token.order if room[e] > 0 and e not in token.experts]
            if self.options.get("overflow") == "reroute" and others:
                self.rerouted[token.experts[slot]] += 1
                token.experts[slot] = others[0]
                room[others[0]] -= 1
            else:
                self.dropped[token.experts[slot]] += 1
                token.lost.add(slot)

    def weigh(self, token):
        weights = [token.p[e] for e in token.experts]
        normalises = self.rule == "top-k" and self.config["norm_topk_prob"]
        if normalises and self.groups:
            groups = [e // self.size for e in token.experts]
            weights = [
                weight
                / sum(other for other, h in zip(weights, groups, strict=True) if h == g)
                * token.group_p[g]
                / sum(token.group_p[h] for h in set(groups))
                for weight, g in zip(weights, groups, strict=True)
            ]
        elif normalises or self.rule == "gshard":
            weights = [weight / sum(weights) for weight in weights]
        weights = [0 if slot in token.lost else weight for slot, weight in enumerate(weights)]
        if self.options.get("renormalize") and any(weights):
            weights = [weight / sum(weights) for weight in weights]
        return weights

    def tensors(self, shape):
        """The ids and weights."""
        ids, weights = torch.full(shape, -1), torch.zeros(shape, dtype=torch.float64)
        for index, token in self.tokens.items():
            for slot, weight in enumerate(self.weigh(token)):
                if slot not in token.lost:
                    ids[index][slot], weights[index][slot] = token.experts[slot], weight
        return ids, weights

    def mean_probability(self):
        return [
            sum(t.p[e] for t in self.tokens.values()) / len(self.tokens) for e in range(self.count)
        ]
