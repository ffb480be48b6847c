#ifndef MOEGATE_KERNELS_CUDA_LAYOUT_H_
#define MOEGATE_KERNELS_CUDA_LAYOUT_H_

// How weights and activations lie in GPU memory.
//
// Every matrix is row-major, and is padded with zeros to a multiple of
// kPanelDepth in both dimensions, so the kernels have no ragged inner edge.
//
// The tensor cores always multiply bf16 by bf16, and accumulate in f32. A wider
// value is split into several bf16 "terms" that add up to it. The products of
// terms are exact, so one kernel serves f16 and f32 without losing precision,
// and no intermediate value can overflow as it could in f16.

#include <bit>
#include <cstddef>
#include <cstdint>

#include "kernels/activation.h"
#include "kernels/weight_format.h"

namespace moegate {

// A panel is this many consecutive values of a row, along the summed dimension.
inline constexpr int kPanelDepth = 64;

constexpr int64_t PadToPanels(int64_t size) {
  return (size + kPanelDepth - 1) / kPanelDepth * kPanelDepth;
}

// The number of terms that each activation of a request has. A token's terms
// are consecutive rows of a bf16 matrix. Three would hold an f32 exactly, but a
// power of two keeps a token's terms within one tensor-core fragment.
constexpr int TermsFor(DType request) {
  if (request == DType::kF32) return 4;
  return request == DType::kF16 ? 2 : 1;
}

// The encodings that the kernels can read. Each has a reader in readers.h.
//
// kCodes4 and kCodes8 serve all the quantised formats that have no encoding of
// their own. Each row has eight bytes for a panel: the scales of the panel's
// groups as they were stored, then their zero points, and in the last four
// bytes the row's scale, if there is one.
enum class Encoding : uint8_t {
  kBf16,
  kF16,
  kF32,
  kFp8,
  kMxfp4,
  kCodes4,
  kCodes8
};
inline constexpr int kEncodings = 7;

constexpr int GroupsInPanel(WeightFormat format) {
  return format.group < kPanelDepth ? kPanelDepth / format.group : 1;
}

// Returns the encoding in which a matrix is kept. Codes of five bits take
// eight. Weights become f32 if their group is not 16, 32, 64 and so on, or if a
// panel's scales do not fit.
constexpr Encoding EncodingOf(WeightFormat format) {
  if (format.code == Code::kBf16) return Encoding::kBf16;
  if (format.code == Code::kF16) return Encoding::kF16;
  if (format.group < 16 || !std::has_single_bit<uint32_t>(format.group) ||
      GroupsInPanel(format) *
              (format.scale_size() + (format.zero_points ? 1 : 0)) >
          (format.row_scale ? 4 : 8))
    return Encoding::kF32;
  if (format == WeightFormat::Mxfp4()) return Encoding::kMxfp4;
  if (format == WeightFormat::Fp8(format.group) && format.group >= kPanelDepth)
    return Encoding::kFp8;
  return format.code_bits() == 4 ? Encoding::kCodes4 : Encoding::kCodes8;
}

constexpr bool IsGeneric(Encoding encoding) {
  return encoding >= Encoding::kCodes4;
}

constexpr int CodeBits(Encoding encoding) {
  if (encoding == Encoding::kF32) return 32;
  if (encoding == Encoding::kFp8 || encoding == Encoding::kCodes8) return 8;
  return encoding == Encoding::kMxfp4 || encoding == Encoding::kCodes4 ? 4 : 16;
}

// The size of the codes, and of the scales, that one panel of one row uses.
constexpr int PanelBytes(Encoding encoding) {
  return kPanelDepth * CodeBits(encoding) / 8;
}
constexpr int PanelScaleBytes(Encoding encoding) {
  if (IsGeneric(encoding)) return 8;
  if (encoding == Encoding::kFp8) return 4;
  return encoding == Encoding::kMxfp4 ? 2 : 0;
}

// Where the zero points start in a panel's bytes of scales.
constexpr int PanelZeroPointsOffset(WeightFormat format) {
  return GroupsInPanel(format) * format.scale_size();
}

// Returns the bit at which value `k` of a quantised panel starts.
//
// In a tensor-core fragment, lane t of four holds the pairs of values (8j + 2t,
// 8j + 2t + 1). A panel is therefore stored as one quarter for each lane, which
// reads it with a single load. The two codes of a pair are 16 bits apart, so
// that one instruction decodes both.
constexpr int QuantizedCodeBit(int bits, int k) {
  const int lane = k % 8 / 2;
  const int pair = k / 8;
  const int pairs_per_word = 16 / bits;
  return lane * 16 * bits + pair / pairs_per_word * 32 + k % 2 * 16 +
         pair % pairs_per_word * bits;
}

// A padded weight matrix with its bias. Plain values are in their natural
// order, so cuBLAS can read them in place.
struct DeviceMatrix {
  bool operator==(const DeviceMatrix&) const = default;

  // [rows][panels][PanelBytes]
  std::byte* codes;
  // [panel >> scale_shift][rows][PanelScaleBytes]
  std::byte* scales;
  // [rows], with zeros if the checkpoint has none.
  float* bias;
  int32_t rows;
  int32_t panels;
  // 2^scale_shift panels share a scale.
  int32_t scale_shift;
  // What the codes and scales of a quantised encoding mean.
  WeightFormat format;
};

// What happens to a matrix's products after the bias has been added.
struct Epilogue {
  bool operator==(const Epilogue&) const = default;

  // False for the down projection, which ignores the other fields.
  bool activated;
  // If true, even rows are the gate projection and odd rows the up projection,
  // and each pair of rows gives one output.
  bool gated;
  // Whether the products are multiplied by the routing weight before the bias.
  bool weighs_input;
  Activation activation;
  float limit;
};

// One of an expert's two stages: gate and up together, or down.
struct Projection {
  bool operator==(const Projection&) const = default;

  DeviceMatrix matrix;
  Epilogue epilogue;
};

// A matrix of activations in bf16 terms, with `pitch` values between rows.
struct TermMatrix {
  bool operator==(const TermMatrix&) const = default;

  uint16_t* values;
  int32_t pitch;
  int32_t terms;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_LAYOUT_H_
