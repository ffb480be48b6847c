#!/usr/bin/env bash
# Usage: plant_bugs.sh planted_bugs.txt HEADER...
#
# Prints the source that defines PlantedKernels(). Each bug gets an edited copy of the headers, in a
# namespace of its own. It fails if an edit no longer changes anything.
set -euo pipefail

bugs=$1
shift
original=$(sed '/^#/d; /^namespace moegate {/d; /^}  \/\/ namespace moegate/d' "$@")
cat <<'END'
#include "kernels/testing/planted_kernels.h"

#include "kernels/cuda/device/kernels.h"

namespace moegate {

constexpr int FindShape(int rows, int columns, bool wgmma) {
  int index = 0;
  while (kTileShapes.at(index).rows != rows || kTileShapes.at(index).columns != columns ||
         kTileShapes.at(index).wgmma != wgmma)
    ++index;
  return index;
}
END

entries=()
while IFS='|' read -r bug kernel symptom edit; do
  [[ -n $bug && $bug != \#* ]] || continue
  read -r encoding kind rows columns <<<"$kernel"
  edited=$(sed "$edit" <<<"$original")
  if [[ -n $edit && $edited == "$original" ]]; then
    echo "the edit for \"$bug\" no longer applies" >&2
    exit 1
  fi
  space=bug${#entries[@]}
  shape="FindShape($rows, $columns, $([[ $kind == Wgmma ]] && echo true || echo false))"
  # Qualifying the calls keeps them from also finding the original functions.
  sed -E "s/([ (])(ApplyEpilogue|SplitPair|AddPanel|FindTile)(<Config>)?\(/\1$space::\2\3(/
          s/^(MOEGATE_DEVICE \w+ )$space::/\1/" <<<"namespace $space {
$edited
using Planted = TileConfig<Encoding::k$encoding, $shape>;
}"
  entries+=("{\"$bug\", \"$symptom\", Encoding::k$encoding, $shape,
    EmulatedKernel::Of<$space::Planted, $space::${kind}Kernel<$space::Planted>>()},")
done <"$bugs"

printf '%s\n' "std::vector<PlantedKernel> PlantedKernels() {" "return {" "${entries[@]}" "};" "}" "}"
