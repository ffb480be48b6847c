#include <random>

#include "base/file.h"
#include "base/testing.h"
#include "tests/fuzz/targets.h"

namespace moegate {
namespace {

// An input must be accepted if, and only if, its name starts with "good-".
TEST(CorpusTest, EachInputIsAcceptedOrRefused) {
  FuzzTargets targets(TestFolder());
  int inputs = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator("tests/fuzz/corpus")) {
    if (entry.is_directory()) continue;
    const std::string bytes = Unwrap(ReadSmallFile(entry.path(), 1 << 20));
    const absl::Status status =
        targets.Run(entry.path().parent_path().filename().string(), bytes);
    EXPECT_EQ(status.ok(),
              entry.path().filename().string().starts_with("good-"))
        << entry.path() << ": " << status;
    ++inputs;
  }
  EXPECT_GT(inputs, 20);
}

// Most changes of one byte break the JSON, so half of them replace a digit by a
// digit. That changes shapes, group sizes and bit widths.
TEST(CorpusTest, DamagedQuantizedMatricesAreReadOrRefused) {
  FuzzTargets targets(TestFolder());
  int accepted = 0;
  int refused = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator("tests/fuzz/corpus/quantized")) {
    const std::string bytes = Unwrap(ReadSmallFile(entry.path(), 1 << 20));
    std::mt19937 random(bytes.size());
    for (int round = 0; round < 200; ++round) {
      std::string damaged = bytes;
      const size_t at = random() % bytes.size();
      const size_t digit = bytes.find_first_of("0123456789", at);
      if (round % 2 == 0 && digit != std::string::npos) {
        damaged[digit] = static_cast<char>('0' + random() % 10);
      } else {
        damaged[at] = static_cast<char>(random());
      }
      ++(targets.Run("quantized", damaged).ok() ? accepted : refused);
    }
  }
  EXPECT_GT(accepted, 200);
  EXPECT_GT(refused, 200);
}

}  // namespace

}  // namespace moegate
