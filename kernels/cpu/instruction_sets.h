#ifndef MOEGATE_KERNELS_CPU_INSTRUCTION_SETS_H_
#define MOEGATE_KERNELS_CPU_INSTRUCTION_SETS_H_

#include "absl/status/status.h"

namespace moegate {

// Turns AVX-512 off for the whole process. Call it before the kernels are used.
void DisableAvx512();

// Does that if the variable MOEGATE_CPU_ISA is
// "avx2". Any other value is an error.
absl::Status LimitInstructionSets();

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_INSTRUCTION_SETS_H_
