#include "kernels/cuda/nvml.h"

#include <dlfcn.h>

#include <array>

namespace moegate {
namespace {

// NVML comes with the driver, so it is opened at run time. Its functions return
// zero for success.
struct Nvml {
  struct Percentages {
    unsigned int gpu;
    unsigned int memory;
  };

  Nvml() {
    // The library is never closed.
    void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return;
    const auto start =
        reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"));
    if (start == nullptr || start() != 0) return;
    find = reinterpret_cast<decltype(find)>(
        dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"));
    read = reinterpret_cast<decltype(read)>(
        dlsym(library, "nvmlDeviceGetUtilizationRates"));
    version = reinterpret_cast<decltype(version)>(
        dlsym(library, "nvmlSystemGetDriverVersion"));
  }

  int (*find)(const char* pci_bus_id, void** device) = nullptr;
  int (*read)(void* device, Percentages* out) = nullptr;
  int (*version)(char* text, unsigned int size) = nullptr;
};

const Nvml& Library() {
  static const Nvml nvml;
  return nvml;
}

}  // namespace

std::optional<double> NvmlUtilization(const char* pci_bus_id) {
  const Nvml& nvml = Library();
  void* device = nullptr;
  Nvml::Percentages busy = {};
  if (nvml.find == nullptr || nvml.read == nullptr ||
      nvml.find(pci_bus_id, &device) != 0 || nvml.read(device, &busy) != 0)
    return std::nullopt;
  return busy.gpu / 100.0;
}

std::optional<std::string> NvmlDriverVersion() {
  const Nvml& nvml = Library();
  std::array<char, 96> text = {};
  if (nvml.version == nullptr || nvml.version(text.data(), text.size()) != 0)
    return std::nullopt;
  return text.data();
}

}  // namespace moegate
