"""The scheduler gives each sequence the local model's tokens, however it batches them."""

import itertools
import random

import pytest
import tokenizers
import torch
import transformers

import moegate
from moegate.native import library
from moegate.server import runners
from moegate.server.errors import ApiError
from moegate.server.generation import Generation
from moegate.server.metrics import Metrics
from moegate.server.sampling import Defaults, Sampler, Sampling
from moegate.server.scheduler import Limits, Scheduler
from moegate.server.text import TextStream
from tests.cluster import Cluster
from tests.families import FAMILIES, create
from tests.serving import byte_tokenizer

TOKENIZER = byte_tokenizer()
LONGROPE = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "factor": 4.0}
# Each is a family, changes to its config, and whether its sequences can be packed.
MODELS = {name: (name, {}, name != "llama4_text") for name in FAMILIES} | {
    "shared keys": ("granitemoe", {"num_key_value_heads": 2}, True),
    "a sliding window": ("mixtral", {"sliding_window": 6, "num_key_value_heads": 1}, True),
    "a window and sinks": ("gpt_oss", {"sliding_window": 6, "num_key_value_heads": 2}, True),
    "a window in one layer": (
        "qwen2_moe",
        {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
        True,
    ),
    "clipped projections": ("olmoe", {"clip_qkv": 0.4}, True),
    "a window that the family lacks": ("olmoe", {"sliding_window": 6}, False),
    "longrope": (
        "mixtral",
        {
            "head_dim": 16,
            "rope_parameters": LONGROPE
            | {"rope_type": "longrope", "original_max_position_embeddings": 32},
        },
        False,
    ),
}


class Rig:
    def __init__(self, cluster, folder, family="mixtral", changes=None, engine="torch"):
        self.local = create(family, **changes or {})
        self.local.save_pretrained(folder)
        if engine == "in process":
            client = moegate.up(folder, devices="cpu")
        else:
            self.router = cluster.serve(folder)
            client = moegate.Client(self.router.address)
        threads = None if engine == "torch" else library.new_threads()
        self.runner = runners.runner_for(moegate.from_pretrained(folder, client), threads)
        self.restart()

    def restart(self, cache_tokens=4096, max_running=8, max_waiting=8, chunk_tokens=7):
        self.metrics, self.reports = Metrics(), {}
        limits = Limits(cache_tokens, max_running, max_waiting, chunk_tokens)
        self.scheduler = Scheduler(self.runner, limits, self.metrics, itertools.count().__next__)

    def submit(self, prompt, new=6, sampler=None, **options):
        reports = []
        text = TextStream(TOKENIZER, [], [], False)
        sampler = sampler or Sampler(Sampling(), 0)
        generation = Generation(list(prompt), new, (), sampler, text, reports.append, **options)
        self.scheduler.submit([generation])
        self.reports[generation] = reports
        return generation

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value("moegate_serve_" + name, labels)

    def finish(self):
        for _ in range(2000):
            if not self.metric("running_sequences") + self.metric("waiting_sequences"):
                return
            self.scheduler.step()
            assert self.metric("cache_used_ratio") <= 1
        pytest.fail("the scheduler does not finish")

    def check(self, generation, **settings):
        prompt = torch.tensor([generation.tokens[: generation.prompt_length]])
        expected = self.local.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=generation.max_new_tokens,
            **settings,
        )
        assert generation.tokens == expected[0].tolist(), self.reports[generation][-1]
        assert self.reports[generation][-1].finish_reason == "length"


def prompt_of(length, seed=0):
    return random.Random(seed).choices(range(2, 64), k=length)


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with Cluster() as cluster:
        yield Rig(cluster, tmp_path_factory.mktemp("mixtral"))


@pytest.fixture
def rig(shared_rig):
    shared_rig.restart()
    return shared_rig


@pytest.mark.parametrize(
    ("name", "engine"),
    [*itertools.product(MODELS, ("torch", "in process")), ("mixtral", "program with a router")],
)
def test_sequences_that_come_and_go_match_the_local_model(cluster, tmp_path, name, engine):
    family, changes, packs = MODELS[name]
    rig = Rig(cluster, tmp_path, family, changes, engine)
    assert rig.runner.packs == packs
    assert isinstance(rig.runner, runners.ProgramRunner) == (packs and engine != "torch")
    assert runners.bytes_per_token(rig.runner) > 0
    for seed, length in enumerate([17, 1, 40, 3]):
        rig.submit(prompt_of(length, seed), new=4 + seed)
        rig.scheduler.step()
    scored = rig.submit(prompt_of(20, 9), new=0, top_logprobs=2, score_prompt=True)
    rig.finish()
    turn = rig.submit(next(iter(rig.reports)).tokens + prompt_of(5))
    rig.finish()
    assert turn.cached_tokens == (20 if packs else 0)
    for generation in rig.reports.keys() - {scored}:
        rig.check(generation)
    (report,) = rig.reports[scored]
    with torch.no_grad():
        expected = rig.local(torch.tensor([scored.tokens])).logits[0, :-1].log_softmax(-1)
    torch.testing.assert_close(
        torch.tensor([entry.logprob for entry in report.logprobs]),
        expected[range(19), scored.tokens[1:]],
        rtol=1e-3,
        atol=1e-3,
    )


def test_a_step_is_one_request_to_each_layer(rig):
    rig.restart(chunk_tokens=100)
    for seed in range(8):
        rig.submit(prompt_of(5, seed), new=3)
    before = rig.router.metric("moegate_router_stage_seconds_count", stage="total")
    rig.finish()
    assert rig.router.metric("moegate_router_stage_seconds_count", stage="total") - before == 3 * 2


def test_a_long_prompt_does_not_pause_the_others(rig):
    short = rig.submit(prompt_of(2), new=10)
    rig.scheduler.step()
    long = rig.submit(prompt_of(70, 1))
    for _ in range(5):
        rig.scheduler.step()
    assert (short.new_tokens, long.computed) == (6, 35)


def test_sequences_that_outgrow_the_cache_take_turns(rig):
    rig.restart(cache_tokens=768, chunk_tokens=256)
    generations = [rig.submit(prompt_of(250, seed), new=12) for seed in range(3)]
    rig.finish()
    assert rig.metric("preemptions_total") >= 2
    for generation in generations:
        rig.check(generation)
        assert len(rig.reports[generation]) == 12


def test_a_shared_start_is_copied_and_the_rest_is_kept(rig):
    first = rig.submit(prompt_of(40))
    rig.finish()
    other = rig.submit(prompt_of(10) + [1] * 20)
    rig.finish()
    again = rig.submit(prompt_of(40))
    rig.finish()
    # The last token of a prompt is always computed, for its logits.
    assert (other.cached_tokens, again.cached_tokens) == (10, 39)
    for generation in first, other, again:
        rig.check(generation)


def test_old_prefixes_make_way(rig):
    rig.restart(cache_tokens=512)
    for first in range(2, 8):
        rig.submit([first, 9, 9], new=1)
        rig.finish()
        assert rig.metric("cache_kept_ratio") <= 1
    newest, oldest = (rig.submit([first, 9, 9], new=1) for first in (7, 2))
    rig.finish()
    assert (newest.cached_tokens, oldest.cached_tokens) == (2, 0)


def test_a_full_queue_refuses_and_a_cancelled_sequence_frees_its_place(rig):
    rig.restart(max_running=1, max_waiting=1)
    running, waiting = rig.submit([5], new=500), rig.submit([6])
    rig.scheduler.step()
    with pytest.raises(ApiError, match="queue is full"):
        rig.submit([7])
    rig.scheduler.cancel([running, waiting])
    last = rig.submit([7])
    rig.finish()
    assert (running.new_tokens, waiting.new_tokens) == (1, 0)
    assert rig.metric("sequences_total", reason="cancelled") == 2
    rig.check(last)


def test_one_sequences_failure_spares_the_others(rig):
    class Broken:
        def choose(self, *_):
            raise RuntimeError("broken")

    broken, sound = rig.submit([5], sampler=Broken()), rig.submit([6])
    rig.finish()
    (error,) = rig.reports[broken]
    assert error.status == 500
    rig.check(sound)


def test_a_seed_gives_the_same_sample_among_other_callers(rig):
    def sample(*seeds):
        samplers = [Sampler(Sampling(0.9, top_p=0.9), seed) for seed in seeds]
        generations = [rig.submit(prompt_of(4), new=12, sampler=each) for each in samplers]
        rig.finish()
        return [tuple(generation.tokens) for generation in generations]

    together = sample(0, 1, 2)
    assert len(set(together)) == 3
    assert together == sample(0) + sample(1) + sample(2)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7, "top_k": 9, "top_p": 0.8},
        {"temperature": 0.6, "top_k": 0, "top_p": 0.9},
        {"temperature": 1.5, "top_k": 0, "min_p": 0.2, "repetition_penalty": 1.7},
        {"temperature": 2.0, "typical_p": 1.0},
    ],
)
def test_tokens_are_drawn_from_the_distribution_that_generate_uses(rig, settings):
    prompt, draws = prompt_of(9), 6000
    step = rig.local.generate(
        torch.tensor([prompt]),
        do_sample=True,
        max_new_tokens=1,
        output_scores=True,
        output_logits=True,
        return_dict_in_generate=True,
        **settings,
    )
    expected = step.scores[0][0].softmax(-1) * draws
    config = transformers.GenerationConfig(do_sample=True, **settings)
    sampler = Sampler(Defaults.read(config).sampling, 0)
    tokens = [sampler.choose(step.logits[0][0], prompt, len(prompt)) for _ in range(draws)]
    counts = torch.tensor(tokens).bincount(minlength=len(expected))
    assert 1 < expected.count_nonzero() < len(expected)
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all()
    assert torch.equal(counts > 0, expected > 0)


def test_penalties_count_only_new_tokens():
    logits = torch.tensor([3.0, 2.5, 1.2, 0])
    tokens = [2, 2, 2, 0, 0, 1]
    for sampling, expected in (
        (Sampling(presence_penalty=1), 0),
        (Sampling(frequency_penalty=1), 1),
        (Sampling(presence_penalty=2), 2),
        (Sampling(logit_bias={3: 4}), 3),
    ):
        assert Sampler(sampling, 0).choose(logits, tokens, 3) == expected


def test_defaults_come_from_the_generation_config_and_none_is_ignored():
    config = transformers.GenerationConfig(
        do_sample=True, temperature=0.6, top_k=20, eos_token_id=[3, 4], max_new_tokens=9
    )
    assert Defaults.read(config) == Defaults(Sampling(0.6, 20), frozenset({3, 4}), 9, None)
    assert Defaults.read(transformers.GenerationConfig()).sampling == Sampling()
    with pytest.raises(ValueError, match="no_repeat_ngram_size"):
        Defaults.read(transformers.GenerationConfig(no_repeat_ngram_size=3))


def test_streamed_text_is_the_whole_text_up_to_the_first_stop():
    draw = random.Random(0)
    for _ in range(300):
        text = "".join(draw.choices("abé🌊", k=12))
        stops = ["".join(draw.choices("abé🌊", k=3)) for _ in range(draw.randrange(3))]
        stream, tokens, parts = TextStream(TOKENIZER, [], stops, False), TOKENIZER.encode(text), []
        while tokens and not stream.stopped:
            parts.append(stream.add([tokens.pop(0)], last=not tokens))
        starts = [text.find(stop) for stop in stops if stop in text]
        assert "".join(parts) == text[: min(starts, default=None)]
        assert stream.stopped == bool(starts)


@pytest.mark.parametrize(("prompt", "rest"), [("a😀\n", "\n😀"), ("語語", "語"), ("é", "a")])
def test_a_continuation_is_whole_when_characters_fall_back_to_bytes(prompt, rest):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    core.decoder = tokenizers.decoders.Sequence(
        [tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    stream = TextStream(tokenizer, list(prompt.encode()), [], False)
    assert "".join(stream.add([byte], last=False) for byte in rest.encode()) == rest
