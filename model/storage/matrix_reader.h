#ifndef MOEGATE_MODEL_STORAGE_MATRIX_READER_H_
#define MOEGATE_MODEL_STORAGE_MATRIX_READER_H_

// Reads stored matrices as the rows that backends take. The tensors must
// outlive the results.

#include "absl/status/statusor.h"
#include "kernels/expert.h"
#include "model/storage/stored_layer.h"
#include "model/storage/stored_matrix.h"

namespace moegate {

// Reads the bias and the input order, and returns a reader that fetches rows on
// demand.
absl::StatusOr<MatrixSource> OpenMatrix(const StoredMatrix& matrix);

// The format of a router's gate, and a reader of it. A gate has no input order,
// so one that is stored with an order is expanded to f32.
WeightFormat GateFormat(const StoredMatrix& matrix);
absl::StatusOr<MatrixSource> OpenGateMatrix(const StoredMatrix& matrix);

// Sets the formats and `reorders_input` of an expert's shape. Its gate and up
// projections are expanded to f32 if they differ in format or in input order.
absl::Status SetEncoding(const StoredExpert& expert, ExpertShape& shape);

// Opens an expert whose `shape` came from SetEncoding. An input order of the
// down projection becomes the order of the other projections' rows.
absl::StatusOr<ExpertSource> OpenExpertMatrices(const StoredExpert& expert,
                                                const ExpertShape& shape);

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_MATRIX_READER_H_
