#include "kernels/cpu/instruction_sets.h"

#include <cstdlib>
#include <string_view>

#include "base/status.h"
#include "base/text.h"
#include "hwy/targets.h"

namespace moegate {

// Highway gives better instruction sets lower bits.
void DisableAvx512() { hwy::DisableTargets(HWY_AVX2 - 1); }

absl::Status LimitInstructionSets() {
  const char* limit = std::getenv("MOEGATE_CPU_ISA");
  if (limit == nullptr) return absl::OkStatus();
  if (std::string_view(limit) != "avx2")
    return InvalidArgument("MOEGATE_CPU_ISA is ", Quote(limit),
                           ", but can only be avx2");
  DisableAvx512();
  return absl::OkStatus();
}

}  // namespace moegate
