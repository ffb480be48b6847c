#ifndef MOEGATE_KERNELS_TESTING_EACH_INSTRUCTION_SET_H_
#define MOEGATE_KERNELS_TESTING_EACH_INSTRUCTION_SET_H_

#include <cstdint>

#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace moegate {

// A fixture that runs each test on every instruction set that this CPU
// supports.
class EachInstructionSet : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

#define INSTANTIATE_FOR_EACH_INSTRUCTION_SET(fixture)                       \
  INSTANTIATE_TEST_SUITE_P(                                                 \
      Cpu, fixture, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
      [](const auto& info) { return hwy::TargetName(info.param); })

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_EACH_INSTRUCTION_SET_H_
