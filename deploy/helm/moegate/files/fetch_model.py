"""The chart's download step: fills a folder with a Hugging Face model, and marks it when whole.

The variables ID, REVISION and FOLDER say what to fetch and where. Any number of pods may run this
on one folder at once, and any of them may be killed. A folder that is marked and whole needs no
network, so huggingface_hub is installed only when there is something to fetch.
"""

import contextlib
import fcntl
import importlib
import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# With version 1, a pod that has waited for a file's lock deletes the file that another has fetched.
HUB_REQUIREMENT = "huggingface_hub>=2.9,<3"

# The mark holds ID@REVISION, and is written last.
MARK = ".fetched"
# The manifest holds ID@REVISION, its commit and each file's size. It is written first, so that
# every pod and every retry fetches one commit, even if a branch moves meanwhile.
MANIFEST = ".manifest"
LOCK = ".lock"
# Where huggingface_hub keeps partial files, and a record of each whole one.
HUB_RECORDS = ".cache/huggingface/download"
# How the names end of what the front end's tokenizer may need besides JSON.
TOKENIZER_FILES = (".jinja", ".model", "merges.txt")


def is_wanted(name: str) -> bool:
    """Some models also hold their weights in other layouts, in folders or as consolidated*."""
    is_other_layout = "/" in name or name.startswith("consolidated")
    return name.endswith((".json", ".safetensors", *TOKENIZER_FILES)) and not is_other_layout


def write_atomically(path: Path, text: str) -> None:
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    with temporary.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


def missing_or_cut_short(folder: Path, sizes: dict[str, int]) -> list[str]:
    return [
        name
        for name, size in sizes.items()
        if not (folder / name).is_file() or (folder / name).stat().st_size != size
    ]


def read_manifest(folder: Path, model: str) -> Any:
    """Returns None if there is none. Exits if the folder belongs to another model."""
    manifest = None
    with contextlib.suppress(FileNotFoundError):
        manifest = json.loads((folder / MANIFEST).read_text())
    holds = manifest["model"] if manifest else model
    with contextlib.suppress(FileNotFoundError):
        holds = (folder / MARK).read_text().strip()
    if holds != model:
        sys.exit(f"{folder} holds {holds}; give another model.path")
    return manifest


def has_whole_weights(folder: Path) -> bool:
    """Whether there is a config, and every shard is as long as its own header says."""
    index = folder / "model.safetensors.index.json"
    try:
        json.loads((folder / "config.json").read_bytes())
        shards = {"model.safetensors"}
        if index.exists():
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
        for shard in shards:
            size = (folder / shard).stat().st_size
            with (folder / shard).open("rb") as file:
                header_size = int.from_bytes(file.read(8), "little")
                if header_size > min(size, 100_000_000):  # The format's own limit.
                    return False
                tensors = json.loads(file.read(header_size))
            tensors.pop("__metadata__", None)
            data_size = max((each["data_offsets"][1] for each in tensors.values()), default=0)
            if size != 8 + header_size + data_size:
                return False
    except (FileNotFoundError, KeyError, ValueError):
        return False
    return True


def is_ready(folder: Path, model: str) -> bool:
    manifest = read_manifest(folder, model)
    if not (folder / MARK).exists():
        return False
    # A mark with no manifest was written without any check, so the folder may lack files.
    if manifest is None:
        return has_whole_weights(folder)
    return not missing_or_cut_short(folder, manifest["sizes"])


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lets one pod work while the others wait. A killed pod's lock is released.

    Some shared file systems have no locks. Pods there repeat each other's work, which is safe
    because every file arrives by a rename.
    """
    with (folder / LOCK).open("a") as file:
        print(f"Taking the lock on {folder}, which another pod may hold", flush=True)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            print(f"Carrying on without a lock: {error}", flush=True)
        yield


def import_hub() -> Any:
    """Installs it into a temporary folder, unless the image has a version that will do."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    check = subprocess.run([*pip, "--dry-run", "--no-index", HUB_REQUIREMENT], capture_output=True)
    if check.returncode != 0:
        # A fixed name, because the folder outlives a container that is restarted.
        target = str(Path(tempfile.gettempdir(), "hub"))
        subprocess.run([*pip, "--upgrade", "--target", target, HUB_REQUIREMENT], check=True)
        sys.path.insert(0, target)
    return importlib.import_module("huggingface_hub")


def earlier_commit(folder: Path) -> str | None:
    """The commit of the files that `hf download` left here, if they have just one.

    Pods may be serving those files, so a repair must not move the folder to a newer commit.
    """
    records = (folder / HUB_RECORDS).glob("*.metadata")
    commits = {commit for record in records for commit in record.read_text().split()[:1]}
    return commits.pop() if len(commits) == 1 else None


def fetch(folder: Path, repository: str, revision: str) -> None:
    model = f"{repository}@{revision}"
    hub = import_hub()
    api = hub.HfApi()
    manifest = read_manifest(folder, model)
    if manifest is None:
        commit = earlier_commit(folder) if (folder / MARK).exists() else None
        commit = commit or api.model_info(repository, revision=revision).sha
        sizes = {
            entry.path: entry.size
            for entry in api.list_repo_tree(repository, revision=commit)
            if isinstance(entry, hub.RepoFile) and is_wanted(entry.path)
        }
        if "config.json" not in sizes or not any(n.endswith(".safetensors") for n in sizes):
            sys.exit(f"{model} has no config.json, or no .safetensors files beside it")
        manifest = {"model": model, "commit": commit, "sizes": sizes}
        write_atomically(folder / MANIFEST, json.dumps(manifest))
    (folder / MARK).unlink(missing_ok=True)
    commit, sizes = manifest["commit"], manifest["sizes"]

    # huggingface_hub trusts its record of a file that it has fetched, whatever the size is now.
    for name in missing_or_cut_short(folder, sizes):
        (folder / name).unlink(missing_ok=True)
    # This can return normally with files missing, so only the checks below count.
    hub.snapshot_download(repository, revision=commit, local_dir=folder, allow_patterns=list(sizes))

    print("Verifying checksums", flush=True)
    report = api.verify_repo_checksums(repository, revision=commit, local_dir=folder)
    for mismatch in report.mismatches:
        if mismatch["path"] in sizes:
            (folder / mismatch["path"]).unlink(missing_ok=True)
    if faulty := missing_or_cut_short(folder, sizes):
        sys.exit(f"{', '.join(faulty)} of {model} did not arrive intact; a restart tries again")
    # Servers could load these in place of the model's own.
    if strays := [name for name in report.extra_paths if is_wanted(name) and "safetensors" in name]:
        sys.exit(
            f"{folder} holds {', '.join(strays)}, which {model} lacks; give another model.path"
        )
    write_atomically(folder / MARK, model + "\n")
    # A killed pod leaves these, and no download resumes them.
    for partial in (folder / HUB_RECORDS).glob("*.incomplete"):
        partial.unlink(missing_ok=True)


def main() -> None:
    folder = Path(os.environ["FOLDER"])
    repository, revision = os.environ["ID"], os.environ["REVISION"]
    model = f"{repository}@{revision}"
    if is_ready(folder, model):
        return
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not is_ready(folder, model):
            fetch(folder, repository, revision)


if __name__ == "__main__":
    main()
