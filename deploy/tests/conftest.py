import os
import shutil
import tarfile
from pathlib import Path

import pytest

from deploy.tests.containers import TOOLS, Network

os.environ["PATH"] += f":{TOOLS}/bin:/usr/sbin:/sbin"


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any where")
    with tarfile.open(Path("deploy/moegate.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def network(package, tmp_path_factory):
    if not os.environ.get("OWN_NETWORK") or not shutil.which("ip"):
        pytest.skip("needs user namespaces, and `ip` from iproute2")
    with Network(package, tmp_path_factory.mktemp("network")) as made:
        yield made
