#include "kernels/dense/row_ops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense/row_ops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {
namespace {

// Returns the operand's values side by side. If they have to be gathered, they
// go to `scratch`, which is then moved past them.
const float* Gather(const RowOperand& operand, const float* row,
                    float*& scratch) {
  if (operand.runs.empty()) return operand.constants.data();
  if (operand.runs.size() == 1 && operand.runs.front().step == 1)
    return row + operand.runs.front().first;
  const float* gathered = scratch;
  for (const RowOperand::Run run : operand.runs) {
    const float* from = row + run.first;
    float* to = scratch;
    if (run.step == 0 || run.step == 1) {
      ForEachVector(run.count, [&](size_t first, size_t lanes) HWY_ATTR {
        StoreFloats<float>(run.step == 0
                               ? Splat(*from)
                               : LoadFloats<float>(from + first, lanes),
                           to + first, lanes);
      });
    } else {
      for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * run.step];
    }
    scratch += run.count;
  }
  return gathered;
}

void Mean(const float* values, int64_t part_size, std::span<float> means) {
  for (float& mean : means) {
    Floats sum = hn::Zero(kFloats);
    ForEachVector(part_size, [&](size_t first, size_t lanes) HWY_ATTR {
      sum = hn::Add(sum, LoadFloats<float>(values + first, lanes));
    });
    mean = hn::ReduceSum(kFloats, sum) / static_cast<float>(part_size);
    values += part_size;
  }
}

void RunOp(const RowOp& op, float* row, float* scratch) {
  const float* a = Gather(op.first, row, scratch);
  const float* b = Gather(op.second, row, scratch);
  float* out = row + op.output;
  const auto unary = [&](const auto& function) HWY_ATTR {
    ForEachVector(op.count, [&](size_t first, size_t lanes) HWY_ATTR {
      StoreFloats<float>(function(LoadFloats<float>(a + first, lanes)),
                         out + first, lanes);
    });
  };
  const auto binary = [&](const auto& function) HWY_ATTR {
    ForEachVector(op.count, [&](size_t first, size_t lanes) HWY_ATTR {
      StoreFloats<float>(function(LoadFloats<float>(a + first, lanes),
                                  LoadFloats<float>(b + first, lanes)),
                         out + first, lanes);
    });
  };
  using enum RowOp::Kind;
  switch (op.kind) {
    case kAdd:
      return binary([](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
    case kSubtract:
      return binary([](Floats x, Floats y) HWY_ATTR { return hn::Sub(x, y); });
    case kMultiply:
      return binary([](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
    case kDivide:
      return binary([](Floats x, Floats y) HWY_ATTR { return hn::Div(x, y); });
    // Min and Max would not propagate NaN.
    case kAtMost:
      return binary([](Floats x, Floats y) HWY_ATTR {
        return hn::IfThenElse(hn::Gt(x, y), y, x);
      });
    case kAtLeast:
      return binary([](Floats x, Floats y) HWY_ATTR {
        return hn::IfThenElse(hn::Lt(x, y), y, x);
      });
    case kCopy:
      return unary([](Floats x) HWY_ATTR { return x; });
    case kRsqrt:
      return unary([](Floats x)
                       HWY_ATTR { return hn::Div(Splat(1), hn::Sqrt(x)); });
    case kSigmoid:
      return unary([](Floats x) HWY_ATTR { return SigmoidLanes(x); });
    case kActivate:
      return unary([&](Floats x)
                       HWY_ATTR { return ActivateLanes(op.activation, x); });
    case kMean:
      return Mean(a, op.first.size() / op.count,
                  {out, static_cast<size_t>(op.count)});
  }
}

void RunOps(std::span<const RowOp> ops, float* row, float* scratch) {
  for (const RowOp& op : ops) RunOp(op, row, scratch);
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {

HWY_EXPORT(RunOps);

void RunRowOps(std::span<const RowOp> ops, float* row, float* scratch) {
  HWY_DYNAMIC_DISPATCH(RunOps)(ops, row, scratch);
}

RowOperand RowOperand::Slots(std::span<const int32_t> slots) {
  RowOperand operand;
  for (const int32_t slot : slots) {
    Run* last = operand.runs.empty() ? nullptr : &operand.runs.back();
    if (last != nullptr && last->count == 1) last->step = slot - last->first;
    if (last != nullptr && slot == last->first + last->count * last->step) {
      ++last->count;
    } else {
      operand.runs.push_back({slot, 1, 1});
    }
  }
  return operand;
}

int64_t RowOperand::size() const {
  int64_t size = std::ssize(constants);
  for (const Run& run : runs) size += run.count;
  return size;
}

int64_t RowOperand::slots_needed() const {
  int32_t highest = -1;
  for (const Run& run : runs)
    highest =
        std::max({highest, run.first, run.first + (run.count - 1) * run.step});
  return highest + 1;
}

}  // namespace moegate
#endif  // HWY_ONCE
