"""Usage: finish_bundle.py ENVIRONMENT FOLDER

Prepares the bundle in FOLDER for distribution. It removes the path of the conda ENVIRONMENT from
the binaries, and writes THIRD_PARTY, which lists the bundled packages and their licences.
"""

import json
import sys
from pathlib import Path

environment, folder = map(Path, sys.argv[1:])

# conda writes its prefix into libraries, and OpenSSL would read its configuration from there.
prefix = bytes(environment)
for file in [*folder.glob("bin/*"), *folder.glob("lib/*")]:
    file.write_bytes(file.read_bytes().replace(prefix, b"/nonexistent".ljust(len(prefix), b"/")))

libraries = {f"lib/{file.name}" for file in folder.glob("lib/*")}
# These are compiled into the programs, so no file in lib/ reveals them.
built_in = {"cli11", "cuda-cudart-static", "cutlass", "indicators", "nlohmann_json"}
packages = (json.loads(file.read_bytes()) for file in sorted(environment.glob("conda-meta/*.json")))
(folder / "THIRD_PARTY").write_text(
    "".join(
        f"{package['name']} {package['version']} {package['license']}\n"
        for package in packages
        if package["name"] in built_in or libraries & set(package["files"])
    )
)
