// This file is compiled with -ffp-contract=off, and each SIMD lane works on a
// group of its own with IEEE operations alone. That is what makes the codes the
// same for every instruction set.

#include "kernels/quantizer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/cpu/vector_ops.h"
#include "kernels/expand.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantizer.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {
namespace {

using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;
constexpr IntTag kInts;

// The values that the codes of a format stand for.
template <Code kCode>
struct Levels {
  static constexpr int kZeroPoint =
      DefaultZeroPoint(WeightFormat::Quantized(kCode));
  static constexpr float kLowest =
      kCode == Code::kQ4 ? Q4Level(0) : -kZeroPoint;
  static constexpr float kHighest =
      kCode == Code::kQ4 ? Q4Level(15) : kZeroPoint - 1;

  static HWY_INLINE Floats Q4Value(Ints code) {
    alignas(16) static constexpr std::array<uint8_t, 16> kTable = [] {
      std::array<uint8_t, 16> table = {};
      for (int i = 0; i < 16; ++i) table[i] = Q4Level(i) - Q4Level(0);
      return table;
    }();
    // The upper bytes of a lane look up entry 0, which is zero.
    return hn::ConvertTo(
        kFloats,
        hn::TableLookupBytes(
            hn::LoadDup128(hn::Repartition<uint8_t, FloatTag>(), kTable.data()),
            code));
  }

  // Returns the distance from `x` to the nearest level, whose code it sets.
  static HWY_INLINE Floats Round(Floats x, Ints& code) {
    const Floats clamped = hn::Min(hn::Max(x, Splat(kLowest)), Splat(kHighest));
    if constexpr (kCode != Code::kQ4) {
      const Floats level = hn::Round(clamped);
      code = hn::Add(hn::ConvertInRangeTo(kInts, level),
                     hn::Set(kInts, kZeroPoint));
      return hn::Sub(x, level);
    }
    // A cubic fit of the codes to the levels finds the two that `x` is between.
    Floats fit = Splat(-1.3965e-4F);
    for (const float coefficient : {-3.577e-4F, 0.36277F, 7.9925F})
      fit = hn::Add(hn::Mul(fit, clamped), Splat(coefficient));
    const Ints lower = hn::ConvertInRangeTo(kInts, fit);
    const Ints upper = hn::Add(lower, hn::Set(kInts, 1));
    const Floats shifted = hn::Sub(x, Splat(kLowest));
    const Floats below = hn::Abs(hn::Sub(shifted, Q4Value(lower)));
    const Floats above = hn::Abs(hn::Sub(shifted, Q4Value(upper)));
    code = hn::IfThenElse(hn::RebindMask(kInts, hn::Lt(above, below)), upper,
                          lower);
    return hn::Min(below, above);
  }

  // The scales to try, as multiples of the one that puts a group's weight of
  // greatest magnitude at kLowest. Negative ones put it near kHighest instead.
  static constexpr auto kFactors = [] {
    if constexpr (kCode == Code::kQ4) {
      return std::array{0.9F,   0.94F,  0.97F,  1.0F,   1.03F,  1.06F,
                        1.09F,  1.13F,  -1.11F, -1.15F, -1.19F, -1.23F,
                        -1.27F, -1.31F, -1.35F, -1.39F};
    } else if constexpr (kCode == Code::kQ5) {
      return std::array{0.95F,  0.97F, 0.985F, 1.0F,
                        1.015F, 1.03F, 1.05F,  1.08F};
    } else {
      return std::array{1.0F, 1.04F};
    }
  }();
};

// Quantises kLanes groups. `weights` is [kQuantizeGroup][kLanes], in units of
// each row's scale. It returns the groups' scales, and sets `words` to their
// codes as ReadCode expects them.
template <Code kCode>
HWY_INLINE Ints QuantizeGroups(const float* weights, std::span<Ints, 8> words) {
  const auto weight = [&](int k) HWY_ATTR {
    return hn::Load(kFloats, weights + k * kLanes);
  };
  Floats extreme = hn::Zero(kFloats);
  for (int k = 0; k < kQuantizeGroup; ++k)
    extreme = hn::IfThenElse(hn::Gt(hn::Abs(weight(k)), hn::Abs(extreme)),
                             weight(k), extreme);

  Ints code;
  Floats best = Splat(1);
  Floats least_error = hn::Inf(kFloats);
  for (const float factor : Levels<kCode>::kFactors) {
    const Floats wanted =
        hn::Mul(extreme, Splat(factor / Levels<kCode>::kLowest));
    // With 8 bits, clipping a weight would cost more than a coarser step does.
    const Floats size = kCode == Code::kQ8 ? hn::Ceil(hn::Abs(wanted))
                                           : hn::Round(hn::Abs(wanted));
    const Floats scale =
        hn::CopySignToAbs(hn::Min(hn::Max(size, Splat(1)), Splat(127)), wanted);
    const Floats inverse = hn::Div(Splat(1), scale);
    Floats error = hn::Zero(kFloats);
    for (int k = 0; k < kQuantizeGroup; ++k) {
      const Floats distance =
          Levels<kCode>::Round(hn::Mul(weight(k), inverse), code);
      error = hn::Add(error, hn::Mul(distance, distance));
    }
    error = hn::Mul(error, hn::Mul(scale, scale));
    best = hn::IfThenElse(hn::Lt(error, least_error), scale, best);
    least_error = hn::Min(error, least_error);
  }

  const Floats inverse = hn::Div(Splat(1), best);
  for (Ints& word : words) word = hn::Zero(kInts);
  const auto put = [&](Ints bits, int word, int shift) HWY_ATTR {
    words[word] = hn::Or(words[word], hn::ShiftLeftSame(bits, shift));
  };
  for (int k = 0; k < kQuantizeGroup; ++k) {
    Levels<kCode>::Round(hn::Mul(weight(k), inverse), code);
    if constexpr (kCode == Code::kQ8) {
      put(code, k / 4, k % 4 * 8);
    } else {
      put(hn::And(code, hn::Set(kInts, 15)), k / 8, k % 4 * 8 + k / 4 % 2 * 4);
      put(hn::ShiftRight<4>(code), 4, k % 4 * 8 + k / 4);
    }
  }
  return hn::ConvertInRangeTo(kInts, best);
}

// Divides a row by its scale, and returns that. The largest group's own scale
// is then about 100, which leaves room for the search.
float NormalizeRow(std::span<float> row, float lowest_level) {
  // As integers, magnitudes keep their order, and NaN is above all of them.
  Ints largest = hn::Zero(kInts);
  for (size_t at = 0; at < row.size(); at += kLanes)
    largest = hn::Max(
        largest, hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, &row[at]))));
  const auto bound = std::bit_cast<float>(hn::ReduceMax(kInts, largest));
  if (!std::isfinite(bound) || bound < 1e-30F) {
    std::ranges::fill(row, 0);
    return std::isfinite(bound) ? 0 : NAN;
  }
  const float scale = bound / (-100 * lowest_level);
  for (size_t at = 0; at < row.size(); at += kLanes)
    hn::StoreU(hn::Mul(hn::LoadU(kFloats, &row[at]), Splat(1 / scale)), kFloats,
               &row[at]);
  return scale;
}

// `values` is [rows][groups][kQuantizeGroup], and is overwritten. `out` is
// zero.
template <Code kCode>
void QuantizeRowsAs(std::span<float> values, int64_t columns, std::byte* out) {
  constexpr WeightFormat kFormat = WeightFormat::Quantized(kCode);
  constexpr int64_t kWords = kFormat.code_bits();
  const int64_t row_groups = kFormat.Groups(columns);
  const int64_t groups = std::ssize(values) / kQuantizeGroup;
  const int64_t row_bytes = kFormat.RowBytes(columns);
  for (int64_t row = 0; row < groups / row_groups; ++row) {
    const int64_t length = row_groups * kQuantizeGroup;
    const float scale = NormalizeRow(values.subspan(row * length, length),
                                     Levels<kCode>::kLowest);
    std::memcpy(out + row * row_bytes + kFormat.RowScaleOffset(columns), &scale,
                4);
  }
  HWY_ALIGN float weights[kQuantizeGroup * kLanes] = {};
  HWY_ALIGN int32_t results[1 + kWords][kLanes];
  for (int64_t first = 0, group = 0; first < groups; first += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, groups - first);
    TransposeWords(
        reinterpret_cast<std::byte*>(&values[first * kQuantizeGroup]),
        4 * kQuantizeGroup, count, kQuantizeGroup,
        reinterpret_cast<std::byte*>(weights), 4 * kLanes);
    Ints words[8];
    hn::Store(QuantizeGroups<kCode>(weights, words), kInts, results[kWords]);
    for (int word = 0; word < kWords; ++word)
      hn::Store(words[word], kInts, results[word]);
    for (int64_t lane = 0; lane < count; ++lane) {
      for (int word = 0; word < kWords; ++word)
        std::memcpy(out + 4 * (group * kWords + word), &results[word][lane], 4);
      out[kFormat.ScalesOffset(columns) + group] =
          static_cast<std::byte>(results[kWords][lane]);
      if (++group < row_groups) continue;
      group = 0;
      out += row_bytes;
    }
  }
}

void QuantizeRows(Code code, std::span<float> values, int64_t columns,
                  std::byte* out) {
  if (code == Code::kQ4) return QuantizeRowsAs<Code::kQ4>(values, columns, out);
  if (code == Code::kQ5) return QuantizeRowsAs<Code::kQ5>(values, columns, out);
  QuantizeRowsAs<Code::kQ8>(values, columns, out);
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {

HWY_EXPORT(QuantizeRows);

absl::StatusOr<Quantize> ParseQuantize(std::string_view text) {
  for (const Quantize mode : {Quantize::kInt8, Quantize::kInt4}) {
    if (text == Name(mode)) return mode;
  }
  return InvalidArgument("unknown mode ", Quote(text), ": use int8 or int4");
}

MatrixSource QuantizeMatrix(MatrixSource source, WeightFormat format) {
  const auto stored = std::make_shared<const MatrixSource>(std::move(source));
  const auto read = [stored, format](int64_t first_row, int64_t count,
                                     std::byte* out) -> absl::Status {
    // A step's buffers stay in cache, however many rows are asked for.
    constexpr int64_t kStepRows = 16;
    const int64_t columns = stored->columns;
    const int64_t padded = RoundUp(columns, kQuantizeGroup);
    const auto rows = std::make_unique_for_overwrite<std::byte[]>(
        kStepRows * stored->row_bytes());
    std::vector<float> values;
    std::memset(out, 0, count * format.RowBytes(columns));
    for (int64_t done = 0; done < count; done += kStepRows) {
      const int64_t step = std::min(kStepRows, count - done);
      RETURN_IF_ERROR(stored->read(first_row + done, step, rows.get()));
      values.assign(step * padded, 0);
      for (int64_t row = 0; row < step; ++row) {
        ExpandRow(stored->format, &rows[row * stored->row_bytes()],
                  std::span(values).subspan(row * padded, columns));
      }
      HWY_DYNAMIC_DISPATCH(QuantizeRows)(format.code, values, columns,
                                         out + done * format.RowBytes(columns));
    }
    return absl::OkStatus();
  };
  return {format, stored->rows, stored->columns,
          read,   stored->bias, stored->input_order};
}

}  // namespace moegate
#endif  // HWY_ONCE
