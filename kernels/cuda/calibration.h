#ifndef MOEGATE_KERNELS_CUDA_CALIBRATION_H_
#define MOEGATE_KERNELS_CUDA_CALIBRATION_H_

// Checks each method against the f64 reference on a model's real shapes, and
// times it. This is how a service learns which kernels to trust on its GPU, and
// which is fastest for each size of batch.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/cuda/methods.h"
#include "kernels/model_profile.h"
#include "kernels/reference.h"

namespace moegate {

// One method's times, for each type of request that it can serve.
using MethodResult = std::map<DType, ExpertSeconds>;

class Calibration {
 public:
  // Loads random experts of each of the model's shapes, and computes their
  // reference outputs. `backend` must outlive the result, which replaces its
  // times and so leaves it unfit to serve.
  static absl::StatusOr<Calibration> Prepare(GpuBackend& backend,
                                             const ModelProfile& model);

  // Fails with INTERNAL if the method gives a wrong answer or faults. After a
  // fault, the process cannot use the GPU again.
  absl::StatusOr<MethodResult> Measure(int method);

 private:
  // A few different rows, with what one expert makes of each.
  struct Samples {
    std::vector<std::byte> inputs;
    std::vector<ReferenceRow> outputs;
  };
  // Identical copies of one expert. A batch takes them in turn, so that their
  // weights come from the GPU's memory and not from its cache.
  struct Subject {
    std::vector<std::shared_ptr<const ResidentExpert>> copies;
    std::map<DType, Samples> samples;
  };

  Calibration(GpuBackend& backend, const ModelProfile& model)
      : backend_(backend), model_(model) {}

  absl::Status AddSubject(const ExpertShape& shape, int64_t bytes);
  absl::StatusOr<ExpertSeconds> MeasureSizes(int method, DType request);
  int64_t ExpertsInBatch(int64_t rows_per_expert) const;
  // Runs and checks a batch in which each expert has `rows_per_expert` rows.
  // Returns the seconds for each expert.
  absl::StatusOr<double> RunBatch(const Subject& subject, DType request,
                                  int64_t rows_per_expert);

  GpuBackend& backend_;
  ModelProfile model_;
  // One for each of the model's shapes.
  std::vector<Subject> subjects_;
  size_t next_copy_ = 0;
  // The rows of the latest batch. It is a member so that its memory is reused.
  std::vector<std::byte> outputs_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_CALIBRATION_H_
