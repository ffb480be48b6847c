"""Usage: finish_bundle.py ENVIRONMENT FOLDER

Prepares the bundle in FOLDER for distribution. It removes the path of the conda ENVIRONMENT from
the binaries, and writes THIRD_PARTY, which lists the bundled packages and their licences.

It also makes the libraries private, so that they can share a process with other versions of
themselves, such as torch's libstdc++ and grpcio's gRPC.
"""

import json
import re
import struct
import sys
from pathlib import Path

_DYNAMIC_SYMBOLS = 11  # SHT_DYNSYM
_UNIQUE, _WEAK = 10, 2  # STB_GNU_UNIQUE and STB_WEAK


def private_name(library: bytes) -> bytes:
    """It is as long as the original, so it can replace that inside a binary."""
    return b"moe" + library.removeprefix(b"lib")


def weaken_unique_symbols(elf: bytearray) -> None:
    """The loader would share such symbols with the whole process, whatever the library's name."""
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry_size, entries = struct.unpack_from("<HH", elf, 0x3A)
    for header in range(table, table + entries * entry_size, entry_size):
        kind, start, size, symbol_size = struct.unpack_from("<4xI16xQQ16xQ", elf, header)
        if kind != _DYNAMIC_SYMBOLS:
            continue
        for info in range(start + 4, start + size, symbol_size):
            if elf[info] >> 4 == _UNIQUE:
                elf[info] = _WEAK << 4 | elf[info] & 15


def list_packages(environment: Path, libraries: set[str]) -> str:
    # These are compiled into the programs, so no file in lib/ reveals them.
    built_in = {"cli11", "cuda-cudart-static", "cutlass", "indicators", "nlohmann_json"}
    records = sorted(environment.glob("conda-meta/*.json"))
    return "".join(
        f"{package['name']} {package['version']} {package['license']}\n"
        for package in (json.loads(file.read_bytes()) for file in records)
        if package["name"] in built_in
        or {f"lib/{name}" for name in libraries} & {*package["files"]}
    )


def main(environment: Path, folder: Path) -> None:
    libraries = {file.name for file in folder.glob("lib/*")}
    (folder / "THIRD_PARTY").write_text(list_packages(environment, libraries))
    names = re.compile(f"(?:{'|'.join(map(re.escape, libraries))})\0".encode())
    # conda writes its prefix into libraries, and OpenSSL would read its configuration from there.
    prefix = bytes(environment)
    for file in [*folder.glob("bin/*"), *folder.glob("lib/*")]:
        data = file.read_bytes().replace(prefix, b"/nonexistent".ljust(len(prefix), b"/"))
        elf = bytearray(names.sub(lambda found: private_name(found[0]), data))
        weaken_unique_symbols(elf)
        file.write_bytes(elf)
        if file.name in libraries:
            file.rename(file.with_name(private_name(file.name.encode()).decode()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
