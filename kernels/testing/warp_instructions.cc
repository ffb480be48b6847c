#include "kernels/testing/warp_instructions.h"

#include <cstring>

// clang-format off: the narrow headers compile only in this order.
#include "cute/atom/copy_traits_sm75.hpp"
#include "cute/atom/mma_traits_sm80.hpp"
#include "cute/tensor.hpp"
#include "cute/atom/mma_traits_sm90_gmma.hpp"
// clang-format on

namespace moegate {
namespace {

using MmaTraits = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
using LoadTraits = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
namespace gmma = cute::SM90::GMMA;

// Where a lane's value lies in an operand.
struct Coordinate {
  int row;
  int column;
};

// Tabulates a CuTe layout, which maps (thread, value) to an index into a
// column-major matrix of `rows` rows.
template <typename Layout, int kValues>
constexpr auto Tabulate(int rows) {
  PerLane<std::array<Coordinate, kValues>> table = {};
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; value < kValues; ++value) {
      const int index = Layout()(lane, value);
      table[lane][value] = {index % rows, index / rows};
    }
  }
  return table;
}

constexpr auto kMmaA = Tabulate<MmaTraits::ALayout, 8>(16);
constexpr auto kMmaB = Tabulate<MmaTraits::BLayout, 4>(8);
constexpr auto kMmaC = Tabulate<MmaTraits::CLayout, 4>(16);
// The first warp's part, which is rows 0 to 15. The others' are alike.
constexpr auto kWgmmaA = Tabulate<gmma::ALayout_64x16, 8>(64);
constexpr auto kWgmmaC = Tabulate<gmma::CLayout_64x256, 128>(64);

using Line = std::array<float, 16>;

// Collects the lanes' bf16 values. The result is indexed by column, then row.
template <size_t kValues>
std::array<Line, 16> Collect(
    const PerLane<Chunk>& registers,
    const PerLane<std::array<Coordinate, kValues>>& layout) {
  std::array<Line, 16> matrix;
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; const auto [row, column] : layout[lane]) {
      matrix[column][row] =
          Bf16Value(registers[lane][value / 2] >> value % 2 * 16);
      ++value;
    }
  }
  return matrix;
}

// Returns one column of the product. `b_at(k)` is that column of B.
template <typename BAt>
Line MultiplyColumn(const std::array<Line, 16>& a, const BAt& b_at) {
  Line sums = {};
  for (int k = 0; k < 16; ++k) {
    const float b = b_at(k);
    for (int row = 0; row < 16; ++row) sums[row] += a[k][row] * b;
  }
  return sums;
}

}  // namespace

PerLane<Chunk> EmulateLoadMatrices(const PerLane<Chunk>& rows) {
  // These layouts map (lane, bit) to a bit of the four matrices.
  std::array<uint32_t, 128> words;
  for (int lane = 0; lane < 32; ++lane) {
    std::memcpy(&words[LoadTraits::SrcLayout()(lane, 0) / 32], &rows[lane],
                sizeof(Chunk));
  }
  PerLane<Chunk> registers;
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i)
      registers[lane][i] = words[LoadTraits::DstLayout()(lane, 32 * i) / 32];
  }
  return registers;
}

void EmulateMma(const PerLane<Chunk>& a, const PerLane<Chunk>& b,
                const PerLane<Sums*>& sums) {
  const std::array<Line, 16> a_matrix = Collect(a, kMmaA);
  const std::array<Line, 16> b_matrix = Collect(b, kMmaB);
  std::array<Line, 8> product;
  for (int n = 0; n < 8; ++n)
    product[n] =
        MultiplyColumn(a_matrix, [&](int k) { return b_matrix[k][n]; });
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; const auto [row, column] : kMmaC[lane])
      (*sums[lane])[value++] += product[column][row];
  }
}

void EmulateWgmma(const PerLane<Chunk>& a, const std::byte* shared,
                  int64_t b_offset, int fragments, bool accumulate,
                  const PerLane<Sums*>& sums) {
  const auto swizzle = gmma::Layout_K_SW128_Atom_Bits().layout_a();
  const std::array<Line, 16> a_matrix = Collect(a, kWgmmaA);
  std::array<Line, 256> product;
  for (int n = 0; n < 8 * fragments; ++n) {
    product[n] = MultiplyColumn(a_matrix, [&](int k) {
      const auto offset = static_cast<int>(b_offset + 128 * n + 2 * k);
      return LoadValue(DType::kBf16, shared + swizzle(offset), 0);
    });
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; value < 4 * fragments; ++value) {
      const auto [row, column] = kWgmmaC[lane][value];
      float& sum = sums[lane][value / 4][value % 4];
      sum = (accumulate ? sum : 0) + product[column][row];
    }
  }
}

}  // namespace moegate
