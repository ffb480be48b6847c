#ifndef MOEGATE_KERNELS_CUDA_NVML_H_
#define MOEGATE_KERNELS_CUDA_NVML_H_

#include <optional>
#include <string>

namespace moegate {

// Returns the fraction of recent time, from 0 to 1, in which the GPU at this
// PCI address was running any process's kernels. Returns nullopt if NVML is
// missing or does not report utilisation, as under MIG.
std::optional<double> NvmlUtilization(const char* pci_bus_id);

// Returns the driver's version, such as "580.65.06", or nullopt without NVML.
std::optional<std::string> NvmlDriverVersion();

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_NVML_H_
