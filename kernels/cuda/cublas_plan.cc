#include "kernels/cuda/cublas_plan.h"

#include <algorithm>

namespace moegate {
namespace {

// The most slots in one GEMM.
constexpr int64_t kMaxGemmSlots = 2048;

// A projection for some consecutive slots.
struct Product {
  const Projection& projection;
  Encoding encoding;
  const Slot* slots;
  int64_t count;
  // If true, `input` has a row for each token. Otherwise it starts, as `output`
  // does, at the first of the slots.
  bool gathers;
  TermMatrix input;
  TermMatrix output;
};

// The workspace has three equal parts: for gathered inputs, for decoded
// weights, and for products.
int64_t PartBytes(std::span<std::byte> workspace) {
  return std::ssize(workspace) / 3 / 256 * 256;
}

void AppendProduct(const Product& product, std::span<std::byte> workspace,
                   std::vector<Command>& commands) {
  const DeviceMatrix& matrix = product.projection.matrix;
  const Epilogue& epilogue = product.projection.epilogue;
  const int64_t depth = int64_t{matrix.panels} * kPanelDepth;
  const int64_t part_bytes = PartBytes(workspace);
  std::byte* const gathered = workspace.data();
  std::byte* const expanded = gathered + part_bytes;
  auto* const products = reinterpret_cast<float*>(expanded + part_bytes);

  // cuBLAS needs both operands to have one type, which must hold both exactly.
  const bool bf16 =
      product.input.terms == 1 && (product.encoding == Encoding::kBf16 ||
                                   product.encoding == Encoding::kMxfp4);
  const DType operand = bf16 ? DType::kBf16 : DType::kF32;
  Gemm gemm = {.n = product.count,
               .k = depth,
               .dtype = operand,
               .b = reinterpret_cast<const std::byte*>(product.input.values),
               .ldb = product.input.pitch,
               .c = products};
  if (product.gathers || !bf16) {
    commands.emplace_back(GatherStep{product.count, depth,
                                     product.gathers ? product.slots : nullptr,
                                     product.input, operand, gathered});
    gemm.b = gathered;
    gemm.ldb = depth;
  }

  const bool expands =
      product.encoding != (bf16 ? Encoding::kBf16 : Encoding::kF32);
  const int64_t chunk_rows = part_bytes / 4 /
                             std::max(product.count, expands ? depth : 0) /
                             kPanelDepth * kPanelDepth;
  const int rows_per_output = epilogue.gated ? 2 : 1;
  for (int64_t first = 0; first < matrix.rows; first += chunk_rows) {
    gemm.m = std::min(chunk_rows, matrix.rows - first);
    gemm.a =
        expands ? expanded : matrix.codes + first * depth * ByteSize(operand);
    if (expands) {
      commands.emplace_back(ExpandStep{gemm.m, depth, product.encoding, matrix,
                                       static_cast<int32_t>(first), operand,
                                       expanded});
    }
    commands.emplace_back(gemm);
    TermMatrix output = product.output;
    output.values += first / rows_per_output;
    commands.emplace_back(FinishStep{product.count, gemm.m / rows_per_output,
                                     product.slots, epilogue, products,
                                     matrix.bias + first, output});
  }
}

}  // namespace

int64_t MinCublasWorkspaceBytes(const BackendLimits& limits) {
  // Each part must hold kPanelDepth rows of f32.
  return int64_t{3} * kPanelDepth * 4 *
         PadToPanels(
             std::max({limits.hidden, limits.max_width, kMaxGemmSlots}));
}

void AppendCublasCommands(const ExpertGroup& group, const BatchBuffers& buffers,
                          std::span<std::byte> workspace,
                          std::vector<Command>& commands) {
  const GpuExpert& expert = ExpertOf(group);
  const int64_t panels =
      std::max(expert.up.matrix.panels, expert.down.matrix.panels);
  const int64_t max_slots = std::min(
      kMaxGemmSlots, PartBytes(workspace) / (4 * panels * kPanelDepth));
  const int64_t end = group.first_slot + group.size;
  for (int64_t first = group.first_slot; first < end; first += max_slots) {
    const int64_t count = std::min(max_slots, end - first);
    const TermMatrix intermediates = FromSlot(buffers.intermediates, first);
    AppendProduct(
        {expert.up, EncodingOf(expert.up.matrix.format), buffers.slots + first,
         count, buffers.gathers,
         buffers.gathers ? buffers.inputs : FromSlot(buffers.inputs, first),
         intermediates},
        workspace, commands);
    AppendProduct(
        {expert.down, EncodingOf(expert.down.matrix.format),
         buffers.slots + first, count,
         /*gathers=*/false, intermediates, FromSlot(buffers.outputs, first)},
        workspace, commands);
  }
}

}  // namespace moegate
