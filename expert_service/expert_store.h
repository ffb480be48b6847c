#ifndef MOEGATE_EXPERT_SERVICE_EXPERT_STORE_H_
#define MOEGATE_EXPERT_SERVICE_EXPERT_STORE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/backend.h"
#include "kernels/cost.h"
#include "kernels/model_profile.h"
#include "model/model_spec.h"
#include "model/storage/tensor_source.h"
#include "moegate/v1/expert_service.pb.h"

namespace moegate {

// An immutable snapshot of the experts that a service holds for one layer. Work
// keeps the snapshot that it was checked against, so an expert that is unloaded
// stays in memory until that work is done.
struct ResidentLayer {
  const LayerSpec* stored = nullptr;
  std::string fingerprint;
  // The cost of running one routed expert.
  ExpertCost cost;
  // Indexed by expert id, and null where this service does not hold the expert.
  // The shared expert, if there is one, comes last.
  std::vector<std::shared_ptr<const ResidentExpert>> experts;
};

struct StoreOptions {
  // These choose the service's shard: which layers it holds, by index, and
  // which routed experts of those layers, by id.
  std::function<bool(int)> holds_layer;
  std::function<bool(int)> holds_expert;
  std::function<absl::StatusOr<std::unique_ptr<Backend>>(const ModelProfile&)>
      create_backend;
  // A limit on the bytes of weights, in addition to the device's free memory. A
  // balancer may fill what the shard leaves with copies of other experts. With
  // no budget, the service takes no copies.
  std::optional<int64_t> memory_budget;
  // Called during loading with the bytes loaded so far and the total. If it
  // returns an error, loading stops with that error.
  std::function<absl::Status(int64_t, int64_t)> progress;
};

// The experts that one service holds, and the backend that they are on. Its
// const methods are thread-safe. Only the thread that is using the backend may
// call the others.
class ExpertStore {
 public:
  // Loads the shard's weights. If they would not fit, it fails before reading
  // any.
  static absl::StatusOr<std::unique_ptr<ExpertStore>> Load(
      const ModelSpec& model, std::shared_ptr<const TensorSource> source,
      const StoreOptions& options);

  ExpertStore(ModelSpec model, std::shared_ptr<const TensorSource> source,
              std::unique_ptr<Backend> backend)
      : model_(std::move(model)),
        source_(std::move(source)),
        backend_(std::move(backend)) {}

  Backend& backend() const { return *backend_; }
  int64_t hidden() const { return model_.hidden(); }
  int64_t resident_bytes() const { return resident_bytes_; }
  // Increases whenever the holdings change.
  uint64_t version() const { return version_; }

  // Returns FAILED_PRECONDITION if the layer is not held.
  absl::StatusOr<std::shared_ptr<const ResidentLayer>> Find(
      std::string_view layer) const;
  v1::Holdings Holdings() const;

  // Loads a copy of an expert if `held`, and otherwise unloads it. Repeating a
  // change does nothing. The shard's own experts cannot be unloaded. If a file
  // of the checkpoint has been overwritten, adding a copy from it is DATA_LOSS,
  // and the store stops offering its unused memory.
  absl::Status SetCopy(std::string_view layer, int32_t expert, bool held);

 private:
  const ModelSpec model_;
  const std::shared_ptr<const TensorSource> source_;
  const std::unique_ptr<Backend> backend_;
  std::vector<bool> in_shard_;  // indexed by routed expert id
  int64_t shard_bytes_ = 0;
  std::atomic<int64_t> spare_bytes_ = 0;
  std::atomic<int64_t> resident_bytes_ = 0;
  std::atomic<uint64_t> version_ = 0;

  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<const ResidentLayer>, std::less<>>
      layers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace moegate

#endif  // MOEGATE_EXPERT_SERVICE_EXPERT_STORE_H_
