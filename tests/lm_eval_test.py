"""lm-evaluation-harness gives the endpoint the scores that it gives the local model."""

import importlib.util
import json

import pytest

from tests.cluster import Cluster
from tests.serving import save_chat_model, start_endpoint

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("lm_eval"),
    reason="needs lm-eval, which tools/test_with_pypi.sh installs",
)

QUESTIONS = [
    "The largest planet is",
    "Two and two make",
    "A moon of Jupiter is",
    "Water freezes at",
    "The capital of Perú is",
    "After Monday comes",
    "A spider has this many legs:",
    "The opposite of north is",
]
NEW_TOKENS = 12


def write_documents(file, model, tokenizer):
    """A random model knows no answers, so every other target is what it says itself."""
    documents = []
    for index, question in enumerate(QUESTIONS):
        prompt = tokenizer(question, return_tensors="pt")
        ids = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
        said = tokenizer.decode(ids[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
        documents.append(
            {
                "question": question,
                "said": said,
                # The model's own first character is, for some questions, a greedy continuation.
                "choices": [" Io", " 42", " né", said[0]],
                "label": index % 4,
                "target": said if index % 2 else "something else",
            }
        )
    file.write_text("\n".join(map(json.dumps, documents)))
    return documents


def tasks(file, stop):
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(file)}},
        "test_split": "test",
        "doc_to_text": "question",
        "target_delimiter": "",
    }
    choose = {
        "task": "choose",
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    write = {
        "task": "write",
        "output_type": "generate_until",
        "doc_to_target": "target",
        "generation_kwargs": {"until": [stop], "max_gen_toks": NEW_TOKENS, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    }
    return [common | choose, common | write]


@pytest.fixture(scope="module")
def _offline(tmp_path_factory):
    """`datasets` reads these when it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(tmp_path_factory.mktemp("datasets")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_DATASETS_OFFLINE", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("OPENAI_API_KEY", raising=False)
        yield


@pytest.fixture(scope="module")
def evaluations(_offline, tmp_path_factory):
    """The harness's results for the endpoint, and for the local model."""
    import lm_eval.tasks

    folder, file = tmp_path_factory.mktemp("model"), tmp_path_factory.mktemp("task") / "test.jsonl"
    documents = write_documents(file, *save_chat_model(folder))
    # It cuts the first answer short.
    stop = next(each for each in documents[0]["said"][1:] if each.isascii() and each.isalnum())

    def evaluate(backend, **arguments):
        return lm_eval.simple_evaluate(
            model=backend,
            model_args=arguments,
            tasks=tasks(file, stop),
            task_manager=lm_eval.tasks.TaskManager(include_defaults=False),
            batch_size=4,
            device="cpu",
            bootstrap_iters=0,
        )

    with Cluster() as cluster:
        endpoint = start_endpoint(cluster, folder, cluster.serve(folder, 2))
        url = endpoint.url + "/v1/completions"
        served = evaluate("local-completions", base_url=url, model="tiny", tokenizer=str(folder))
    return served, evaluate("hf", pretrained=str(folder), dtype="float32")


def responses(evaluation, task):
    samples = sorted(evaluation["samples"][task], key=lambda sample: sample["doc_id"])
    return [response for sample in samples for response in sample["filtered_resps"]]


def test_each_choice_has_the_same_log_likelihood(evaluations):
    served, local = (responses(each, "choose") for each in evaluations)
    assert len(local) == 4 * len(QUESTIONS)
    assert [score for score, _ in served] == pytest.approx([score for score, _ in local], abs=1e-3)
    assert [is_greedy for _, is_greedy in served] == [is_greedy for _, is_greedy in local]
    assert {is_greedy for _, is_greedy in local} == {False, True}


def test_each_generation_is_the_same(evaluations):
    served, local = (responses(each, "write") for each in evaluations)
    assert served == local
    assert len(set(local)) == len(QUESTIONS)


@pytest.mark.parametrize(
    ("task", "metric"), [("choose", "acc"), ("choose", "acc_norm"), ("write", "exact_match")]
)
def test_the_scores_are_the_same(evaluations, task, metric):
    served, local = (each["results"][task][f"{metric},none"] for each in evaluations)
    assert served == local
    assert 0 < local < 1
