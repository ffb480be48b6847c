#include "expert_service/expert_store.h"

#include <algorithm>

#include "absl/log/log.h"
#include "base/status.h"
#include "base/text.h"
#include "model/fingerprint.h"

namespace moegate {
namespace {

absl::Status CheckFit(Backend& backend, int64_t bytes,
                      std::optional<int64_t> budget) {
  const auto refuse = [&](int64_t limit, std::string_view source) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "this shard needs ", FormatBytes(bytes), " (", bytes,
        " bytes) but only ", FormatBytes(limit), " (", limit, " bytes) is ",
        source, "; hold less with --shard or --layers"));
  };
  if (budget && bytes > *budget) return refuse(*budget, "allowed by --memory");
  ASSIGN_OR_RETURN(const int64_t free, backend.FreeBytes());
  return bytes > free ? refuse(free, "free on " + backend.description())
                      : absl::OkStatus();
}

ModelProfile ProfileOf(const ModelSpec& model) {
  const int experts = model.experts_per_layer();
  ModelProfile profile = {
      {}, experts, std::clamp(model.layers.front().rule.top_k, 1, experts)};
  for (const LayerSpec& layer : model.layers) {
    for (const ExpertSpec* expert : layer.AllExperts()) {
      if (std::ranges::count(profile.shapes, expert->shape) == 0)
        profile.shapes.push_back(expert->shape);
    }
  }
  return profile;
}

// Loads the experts in steps. The result is indexed by id, and is null where
// `stored` is null. `progress` is given the bytes of each step, and can stop
// the loading by returning an error.
absl::StatusOr<std::vector<std::shared_ptr<const ResidentExpert>>> LoadExperts(
    Backend& backend, const TensorSource& source, const LayerSpec& layer,
    std::span<const ExpertSpec* const> stored,
    absl::FunctionRef<absl::Status(int64_t)> progress) {
  constexpr int64_t kStepBytes = 512 << 20;
  std::vector<std::shared_ptr<const ResidentExpert>> experts(stored.size());
  for (size_t next = 0; next < stored.size();) {
    std::vector<size_t> ids;
    std::vector<ExpertSource> sources;
    int64_t bytes = 0;
    for (; next < stored.size() && bytes < kStepBytes; ++next) {
      if (stored[next] == nullptr) continue;
      ids.push_back(next);
      ASSIGN_OR_RETURN(sources.emplace_back(),
                       source.OpenExpert(layer, static_cast<int>(next)));
      bytes += backend.BytesFor(stored[next]->shape);
    }
    auto loaded = backend.LoadAll(sources);
    for (size_t i = 0; i < ids.size(); ++i) {
      ASSIGN_OR_RETURN(experts[ids[i]], std::move(loaded[i]));
    }
    RETURN_IF_ERROR(progress(bytes));
  }
  return experts;
}

absl::StatusOr<std::unique_ptr<ResidentExpert>> LoadExpert(
    Backend& backend, const TensorSource& source, const LayerSpec& layer,
    int id) {
  ASSIGN_OR_RETURN(const ExpertSource expert, source.OpenExpert(layer, id));
  return backend.Load(expert);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExpertStore>> ExpertStore::Load(
    const ModelSpec& model, std::shared_ptr<const TensorSource> source,
    const StoreOptions& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<Backend> created,
                   options.create_backend(ProfileOf(model)));
  auto store = std::make_unique<ExpertStore>(model, std::move(source),
                                             std::move(created));
  Backend& backend = store->backend();
  for (int id = 0; id < model.experts_per_layer(); ++id)
    store->in_shard_.push_back(options.holds_expert(id));

  // Returns a layer's experts by id, with null for those outside the shard.
  const auto held_of = [&](const LayerSpec& layer) {
    std::vector<const ExpertSpec*> held = layer.AllExperts();
    for (size_t id = 0; id < layer.experts.size(); ++id) {
      if (!store->in_shard_[id]) held[id] = nullptr;
    }
    return held;
  };
  std::vector<const LayerSpec*> layers;
  int64_t& total = store->shard_bytes_;
  for (const LayerSpec& layer : store->model_.layers) {
    if (!options.holds_layer(layer.index)) continue;
    layers.push_back(&layer);
    for (const ExpertSpec* expert : held_of(layer))
      total += expert == nullptr ? 0 : backend.BytesFor(expert->shape);
  }
  if (layers.empty()) {
    return InvalidArgument("--layers names no MoE layer; the model's are from ",
                           model.layers.front().index, " to ",
                           model.layers.back().index);
  }
  RETURN_IF_ERROR(CheckFit(backend, total, options.memory_budget));
  ASSIGN_OR_RETURN(const int64_t free, backend.FreeBytes());
  store->spare_bytes_ =
      std::min(options.memory_budget.value_or(total), free) - total;

  for (const LayerSpec* layer : layers) {
    ASSIGN_OR_RETURN(const std::string digest,
                     store->source_->DigestWeights(*layer));
    auto resident = std::make_shared<ResidentLayer>(
        layer, LayerFingerprint(*layer, digest).layer,
        ExpertCost::Of(layer->experts.front().shape));
    ASSIGN_OR_RETURN(resident->experts,
                     LoadExperts(backend, *store->source_, *layer,
                                 held_of(*layer), [&](int64_t bytes) {
                                   return options.progress(
                                       store->resident_bytes_ += bytes, total);
                                 }));
    const absl::MutexLock lock(store->mutex_);
    store->layers_[layer->name] = std::move(resident);
  }
  return store;
}

absl::StatusOr<std::shared_ptr<const ResidentLayer>> ExpertStore::Find(
    std::string_view layer) const {
  const absl::MutexLock lock(mutex_);
  if (const auto found = layers_.find(layer); found != layers_.end())
    return found->second;
  return absl::FailedPreconditionError(
      absl::StrCat("layer ", Quote(layer), " is not held"));
}

v1::Holdings ExpertStore::Holdings() const {
  v1::Holdings holdings;
  holdings.set_device(backend_->description());
  holdings.set_kernels(backend_->kernels());
  holdings.set_resident_bytes(resident_bytes_);
  holdings.set_spare_bytes(spare_bytes_);
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, resident] : layers_) {
    v1::LayerHoldings& layer = *holdings.add_layers();
    layer.set_layer(name);
    layer.set_fingerprint(resident->fingerprint);
    layer.set_expert_bytes(
        backend_->BytesFor(resident->stored->experts.front().shape));
    layer.set_routed_experts(static_cast<int32_t>(in_shard_.size()));
    layer.set_expert_flops(resident->cost.flops_per_row);
    for (int id = 0; id < std::ssize(resident->experts); ++id) {
      if (resident->experts[id] == nullptr) continue;
      layer.add_experts(id);
      if (id < std::ssize(in_shard_) && !in_shard_[id]) layer.add_copies(id);
    }
  }
  return holdings;
}

absl::Status ExpertStore::SetCopy(std::string_view layer, int32_t expert,
                                  bool held) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const ResidentLayer> before,
                   Find(layer));
  if (expert < 0 || expert >= std::ssize(in_shard_))
    return InvalidArgument("layer ", layer, " has no expert ", expert);
  if (held == (before->experts[expert] != nullptr)) return absl::OkStatus();
  if (in_shard_[expert])
    return absl::FailedPreconditionError(
        absl::StrCat("expert ", expert, " is in this service's own shard"));

  const ExpertSpec& stored = before->stored->experts[expert];
  const int64_t bytes = backend_->BytesFor(stored.shape);
  auto after = std::make_shared<ResidentLayer>(*before);
  after->experts[expert] = nullptr;
  if (held) {
    if (resident_bytes_ + bytes > shard_bytes_ + spare_bytes_) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "a copy needs ", FormatBytes(bytes), " but --memory leaves ",
          FormatBytes(shard_bytes_ + spare_bytes_ - resident_bytes_)));
    }
    auto loaded = LoadExpert(*backend_, *source_, *before->stored, expert);
    if (absl::IsDataLoss(loaded.status())) {
      // Otherwise a balancer would choose this service again in every round,
      // and never one that can still read its checkpoint.
      spare_bytes_ = resident_bytes_ - shard_bytes_;
      ++version_;
      LOG(WARNING) << "this service takes no more copies: "
                   << loaded.status().message();
    }
    ASSIGN_OR_RETURN(after->experts[expert], std::move(loaded));
  }
  resident_bytes_ += held ? bytes : -bytes;
  const absl::MutexLock lock(mutex_);
  layers_.find(layer)->second = std::move(after);
  ++version_;
  return absl::OkStatus();
}

}  // namespace moegate
