#!/usr/bin/env bash
# Usage: bundle.sh PATCHELF OUT PROGRAM... [-- FILE...]
#
# Packs the programs, in bin/, with every library that they take from the build
# environment, in lib/. Files keep their paths, but a script named *_run.sh becomes `run`.
# OUT is an archive if it ends in .tar.gz, and otherwise a folder.
set -euo pipefail

patchelf=$(realpath "$1") out=$2
shift 2
environment=${patchelf%/bin/*}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

programs=()
while (($# > 0)) && [[ $1 != -- ]]; do
  programs+=("$1")
  shift
done
for file in "${@:2}"; do
  if [[ $file == *_run.sh ]]; then
    install --mode=755 "$file" "$folder/run"
  else
    install -D --mode=644 "$file" "$folder/$file"
  fi
done

install -D --mode=755 --target-directory="$folder/bin" "${programs[@]}"
ldd "${programs[@]}" | sed -n 's/.* => \(.*\) (0x.*/\1/p' | sort -u | while read -r library; do
  if [[ $(realpath "$library") == "$environment"/* ]]; then
    install -D --mode=644 --target-directory="$folder/lib" "$library"
  fi
done
for file in "$folder"/bin/* "$folder"/lib/*; do
  "$environment/bin/$(uname -m)-conda-linux-gnu-strip" --strip-unneeded "$file"
  # shellcheck disable=SC2016 # the loader expands $ORIGIN
  "$patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$file"
done
"$environment/bin/python" -I "${BASH_SOURCE[0]%/*}/finish_bundle.py" "$environment" "$folder"
[[ $out == *.tar.gz ]] || { cp -r "$folder/." "$out" && exit; }
tar --create --gzip --file="$out" --directory="$folder" --sort=name --mtime=@0 \
  --owner=0 --group=0 --numeric-owner --null --files-from=<(find "$folder" -mindepth 1 -maxdepth 1 -printf '%P\0' | sort -z)
