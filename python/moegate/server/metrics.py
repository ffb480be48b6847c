"""The endpoint's Prometheus metrics."""

from collections.abc import Callable

import prometheus_client as prometheus

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 180)


class Metrics:
    def __init__(self, scrape_pool: Callable[[], str] = str) -> None:
        """`scrape_pool` returns the metrics of a pool in this process, as text."""
        self._scrape_pool = scrape_pool
        self.registry = registry = prometheus.CollectorRegistry()

        def histogram(name: str, text: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                f"moegate_serve_{name}", text, buckets=_SECONDS, registry=registry
            )

        def gauge(name: str, text: str) -> prometheus.Gauge:
            return prometheus.Gauge(f"moegate_serve_{name}", text, registry=registry)

        def counter(name: str, text: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"moegate_serve_{name}", text, labels, registry=registry)

        self.first_token = histogram(
            "time_to_first_token_seconds", "From joining the queue to the first new token."
        )
        self.between_tokens = histogram(
            "time_between_tokens_seconds", "From one new token of a sequence to its next."
        )
        self.waiting = gauge("waiting_sequences", "Sequences in the queue.")
        self.running = gauge("running_sequences", "Sequences in the batch.")
        self.cache_used = gauge("cache_used_ratio", "The KV cache's share for running sequences.")
        self.cache_kept = gauge("cache_kept_ratio", "The KV cache's share for finished sequences.")
        self.prompt_tokens = counter("prompt_tokens", "Tokens of the prompts that were started.")
        self.cached_tokens = counter("cached_tokens", "Prompt tokens found in the KV cache.")
        self.generated_tokens = counter("generated_tokens", "New tokens.")
        self.preemptions = counter("preemptions", "Sequences sent back to the queue for memory.")
        self.ended = counter("sequences", "Sequences that have ended, by why.", "reason")
        for reason in ("stop", "length", "cancelled", "error"):
            self.ended.labels(reason)

    def scrape(self) -> bytes:
        return prometheus.generate_latest(self.registry) + self._scrape_pool().encode()
