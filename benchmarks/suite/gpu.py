"""The GPU check's timings: the CUDA backend against its targets, its floor and its peers."""

import argparse
import random
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers

from benchmarks.suite import gpu_model, gpu_service, scaling
from benchmarks.suite.gpu_kernels import TARGETS, Comparison
from benchmarks.suite.peers import GPT_OSS, MIXTRAL, QWEN3, shapes

SECTIONS = ("model", "targets", "sweep", "service", "untuned", "scaling")


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cuda:N; or cpu, for a dry run on tiny shapes")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS[:-1])
    parser.add_argument("--model", type=Path, help="a checkpoint, in place of a generated one")
    arguments = parser.parse_args()
    device, dry_run = arguments.device, arguments.device == "cpu"
    transformers.logging.disable_progress_bar()
    comparison = Comparison(device, dry_run)
    report, layer = comparison.report, comparison.sized(QWEN3)

    others = shapes(random.randrange(10**6)).items()

    def in_folder(run: Callable[[Path], None]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            run(Path(folder))

    def model(folder: Path) -> None:
        gpu_model.run(report, device, folder, arguments.model, dry_run)

    def service(folder: Path) -> None:
        gpu_service.run(report, layer, device, folder, 0.05 if dry_run else 1)

    sections: dict[str, list[partial[None]]] = {
        "model": [partial(in_folder, model)],
        "targets": [partial(comparison.add, *case) for case in TARGETS],
        "sweep": [partial(comparison.sweep, *case) for case in TARGETS],
        "service": [partial(in_folder, service)],
        "untuned": [partial(comparison.add, "Qwen3", QWEN3, "bf16", zipf=1)]
        + [
            partial(comparison.add, *case, "bf16")
            for case in others
            if case[1] not in (MIXTRAL, GPT_OSS)
        ],
        "scaling": [partial(in_folder, lambda folder: scaling.run(report, layer, folder, dry_run))],
    }
    failed = set()
    for name in arguments.only:
        for case in sections[name]:
            try:
                case()
            except Exception:  # Time on a GPU is precious, so the other cases still run.
                traceback.print_exc()
                failed.add(name)
    print(report.as_json(), file=sys.stderr)
    sys.exit("These sections failed: " + ", ".join(failed) if failed else 0)


main()
