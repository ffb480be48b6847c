#ifndef MOEGATE_KERNELS_CUDA_DEVICE_EPILOGUE_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_EPILOGUE_H_

// Turns a tile's sums into its outputs: bias, activation and the store.

#include <cstdint>

#include "kernels/activation.h"
#include "kernels/cuda/device/tile.h"
#include "kernels/cuda/device/values.h"

namespace moegate {

// Returns one output from its biased product. `next` is the product of the row
// after it, which only a gated epilogue uses.
MOEGATE_DEVICE float ApplyEpilogue(const Epilogue& epilogue, float product,
                                   float next) {
  if (!epilogue.activated) return product;
  return epilogue.gated
             ? ActivateGated(epilogue.activation, epilogue.limit, product, next)
             : Activate(epilogue.activation, product);
}

// Writes one thread's rows of one tile.
template <typename Config>
class TileWriter {
 public:
  using Fragments = Vector<Sums, Config::kRowFragments>;

  // `warp_row` is the first of the warp's rows in the tile.
  template <typename Cuda>
  MOEGATE_DEVICE TileWriter(Cuda& cuda, const GroupedProduct& product,
                            const TileWork& work, int warp_row, int lane)
      : slots_(product.slots),
        pitch_(product.output.pitch),
        first_column_(work.first_column + lane % 4 * 2),
        columns_(warp_row < work.rows ? work.columns - lane % 4 * 2 : 0) {
    const int row = work.first_row + warp_row + lane / 4 * kRows;
    output_ = product.output.values + int64_t{first_column_} * pitch_ +
              (work.projection.epilogue.gated ? row / 2 : row);
    if (warp_row < work.rows) {
      bias_ = cuda.Load(reinterpret_cast<const Vector<float, kRows>*>(
          work.projection.matrix.bias + row));
    }
  }

  // Finishes the 8 columns of the tile that start at `column`. The whole warp
  // must call it. `epilogue` and `terms` are the tile's and the output's. They
  // are arguments so that a caller can pass constants, which the compiler uses
  // to drop the other cases.
  template <typename Cuda>
  MOEGATE_DEVICE void Write(Cuda& cuda, const Epilogue& epilogue, int terms,
                            int column, Fragments sums) const {
    if (terms > 1) AddTerms(cuda, terms, sums);
    MOEGATE_UNROLL
    for (int side = 0; side < 2; ++side) {
      // Columns past the edge are computed too, and only their store is left
      // out. With no branches, the compiler can interleave many columns.
      const int at = column + side;
      const float weight =
          epilogue.weighs_input && at < columns_
              ? slots_[(first_column_ + at) >> terms / 2].weight
              : 1;
      float products[kRows];
      MOEGATE_UNROLL
      for (int row = 0; row < kRows; ++row)
        products[row] = weight * sums[row / 2][row % 2 * 2 + side] + bias_[row];
      if (epilogue.gated) {
        Store<2>(cuda, epilogue, terms, at, products);
      } else {
        Store<1>(cuda, epilogue, terms, at, products);
      }
    }
  }

 private:
  static constexpr int kRows = Config::kThreadRows;

  // A token's terms are in neighbouring columns. This replaces the sum in each
  // by their total, from which each column then takes its own term.
  template <typename Cuda>
  static MOEGATE_DEVICE void AddTerms(Cuda& cuda, int terms, Fragments& sums) {
    MOEGATE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float* pair = &sums[row / 2][row % 2 * 2];
      float total = pair[0] + pair[1];
      if (terms == 4) total += cuda.FromNeighborLane(total);
      pair[0] = pair[1] = total;
    }
  }

  template <int kRowsPerOutput, typename Cuda>
  MOEGATE_DEVICE void Store(Cuda& cuda, const Epilogue& epilogue, int terms,
                            int column, const float (&products)[kRows]) const {
    Vector<uint16_t, kRows / kRowsPerOutput> outputs;
    MOEGATE_UNROLL
    for (int row = 0; row < kRows; row += kRowsPerOutput) {
      outputs[row / kRowsPerOutput] =
          TermOf(ApplyEpilogue(epilogue, products[row],
                               products[row + kRowsPerOutput - 1]),
                 (first_column_ + column) & (terms - 1), terms);
    }
    cuda.StoreIf(
        column < columns_, outputs,
        reinterpret_cast<decltype(&outputs)>(output_ + column * pitch_));
  }

  const Slot* const slots_;
  const uint32_t pitch_;
  // The thread's first column, how many of the group's columns are left from
  // there on, and where the thread's outputs for that column go.
  const int32_t first_column_;
  const int32_t columns_;
  uint16_t* output_;
  Vector<float, kRows> bias_ = {};
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_EPILOGUE_H_
