#include "router/router.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "model/fingerprint.h"
#include "router/gating/options.h"
#include "router/pool/grpc_expert_channel.h"
#include "rpc/transport.h"
#include "telemetry/request_log.h"

namespace moegate {
namespace {

std::vector<LayerIdentity> Identities(
    const Checkpoint& checkpoint,
    const std::vector<Fingerprint>& fingerprints) {
  std::vector<LayerIdentity> identities;
  for (const LayerSpec& layer : checkpoint.spec().layers) {
    identities.push_back({layer.name, fingerprints[identities.size()].layer,
                          checkpoint.spec().experts_per_layer(),
                          layer.shared.has_value()});
  }
  return identities;
}

std::vector<Peer> LocalPeers(const RouterOptions& options) {
  std::vector<Peer> peers;
  while (peers.size() < options.local_services.size())
    peers.push_back(LocalPeer(peers.size()));
  return peers;
}

absl::StatusOr<ExpertChannelFactory> ChannelFactory(
    const RouterOptions& options) {
  ExpertChannelFactory remote;
  // A router that has no remote services does not start gRPC.
  if (!options.experts.empty()) {
    ASSIGN_OR_RETURN(remote, GrpcExpertChannelFactory(options.expert_access));
  }
  return [remote, local = options.local_services](
             const Peer& peer, ExpertChannel::Observers observers) {
    const int number = peer.address.port;
    const bool is_local = peer == LocalPeer(number);
    return (is_local ? local[number] : remote)(peer, std::move(observers));
  };
}

}  // namespace

absl::StatusOr<std::unique_ptr<Router>> Router::Create(
    const Checkpoint& checkpoint, RouterOptions options, Clock& clock,
    absl::BitGenRef random, MetricsRegistry& registry) {
  RETURN_IF_ERROR(
      CheckRoutingFlags(options.routing, checkpoint.spec().layers.front()));
  for (const Address& address : options.experts)
    RETURN_IF_ERROR(options.expert_access.CheckSafeFor(address));
  ASSIGN_OR_RETURN(ExpertChannelFactory make_channel, ChannelFactory(options));
  Arena arena = PageArena();
  ThreadPool pool(1);
  std::vector<Gate> gates;
  std::vector<Fingerprint> fingerprints;
  for (const LayerSpec& layer : checkpoint.spec().layers) {
    ASSIGN_OR_RETURN(gates.emplace_back(),
                     Gate::Load(layer, *checkpoint.source(), arena, pool));
    ASSIGN_OR_RETURN(const std::string digest,
                     checkpoint.source()->DigestWeights(layer));
    fingerprints.push_back(LayerFingerprint(layer, digest));
  }
  return std::make_unique<Router>(
      checkpoint, std::move(options), std::move(make_channel), std::move(gates),
      std::move(fingerprints), clock, random, registry);
}

Router::Router(const Checkpoint& checkpoint, RouterOptions options,
               ExpertChannelFactory make_channel, std::vector<Gate> gates,
               std::vector<Fingerprint> fingerprints, Clock& clock,
               absl::BitGenRef random, MetricsRegistry& registry)
    : clock_(clock),
      request_ids_(random()),
      checkpoint_(checkpoint),
      options_(std::move(options)),
      gates_(std::move(gates)),
      fingerprints_(std::move(fingerprints)),
      checkpoint_id_(CheckpointId(checkpoint.spec(), fingerprints_)),
      metrics_(registry, clock),
      routing_stats_(
          std::make_shared<RoutingStatsCollector>(checkpoint.spec().layers)),
      budget_(options_.max_in_flight_bytes),
      gate_threads_(options_.gate_threads
                        ? options_.gate_threads
                        : std::make_shared<ThreadPool>(options_.threads)),
      services_(Identities(checkpoint, fingerprints_), std::move(make_channel),
                clock, registry),
      tasks_(options_.threads),
      dispatcher_({services_, clock, tasks_, metrics_.retries, metrics_.hedges},
                  options_.replica_policy, CounterRng(random())),
      pool_threads_(std::make_unique<PoolThreads>(
          services_, LocalPeers(options_), options_.experts)) {
  registry.Include(routing_stats_);
  for (const LayerSpec& layer : checkpoint.spec().layers)
    layer_numbers_.emplace(layer.name, layer_numbers_.size());
}

Router::~Router() {
  pool_threads_ = nullptr;
  services_.Close();
  const absl::MutexLock lock(mutex_);
  mutex_.Await(absl::Condition(
      +[](int64_t* requests) { return *requests == 0; },
      &unfinished_requests_));
}

absl::StatusOr<Budget::Charge> Router::Admit(const RequestSize& size) const {
  if (draining_) return absl::UnavailableError("this router is stopping");
  RETURN_IF_ERROR(
      CheckRequestSize(size.payload_bytes, options_.max_request_bytes));
  return budget_.Admit(size.held_bytes, size.missing_bytes);
}

void Router::Drain() {
  draining_ = true;
  AwaitDrained(budget_);
}

absl::StatusOr<int> Router::FindLayer(const std::string& name) const {
  if (const auto found = layer_numbers_.find(name);
      found != layer_numbers_.end())
    return found->second;
  std::string known;
  for (const LayerSpec& layer : checkpoint_.spec().layers) {
    if (known.size() > 2000) {
      absl::StrAppend(&known, ", ..., ", checkpoint_.spec().layers.back().name);
      break;
    }
    absl::StrAppend(&known, known.empty() ? "" : ", ", layer.name);
  }
  return absl::NotFoundError(absl::StrCat("unknown layer ", Quote(name),
                                          "; the MoE layers are ", known));
}

void Router::Handle(v1::ForwardRequest request, std::shared_ptr<Call> call,
                    Done<v1::ForwardResponse> done) {
  std::string id =
      request.request_id().empty() ? request_ids_.Next() : request.request_id();
  const absl::Time arrival = clock_.Now();
  absl::StatusOr<int> layer = FindLayer(request.layer());
  if (!request.checkpoint_id().empty() &&
      request.checkpoint_id() != checkpoint_id_) {
    layer = absl::FailedPreconditionError(
        absl::StrCat("this router serves checkpoint \"", checkpoint_id_,
                     "\", not ", Quote(request.checkpoint_id())));
  }
  if (const absl::Status valid = CheckRequestId(id); !valid.ok()) layer = valid;
  if (!layer.ok()) {
    LogRequest(id, request.layer(), clock_.Now() - arrival, layer.status());
    return done(layer.status());
  }

  metrics_.in_flight.Increment();
  {
    const absl::MutexLock lock(mutex_);
    ++unfinished_requests_;
  }
  RequestState state = {std::move(id),          *layer,
                        ReplyForm::Of(request), std::move(call),
                        std::move(done),        arrival};
  // The request has not been checked yet, so its size stands in for its shape.
  const auto max_tokens = static_cast<int64_t>(request.ByteSizeLong()) /
                          (2 * checkpoint_.spec().hidden());
  const int64_t token_cost = SuppliesRouting(request)
                                 ? 16 * checkpoint_.spec().hidden()
                                 : gates_[*layer].token_cost();
  tasks_.Run(max_tokens * token_cost, [this, request = std::move(request),
                                       state = std::move(state)]() mutable {
    Route(std::move(request), std::move(state));
  });
}

void Router::Route(v1::ForwardRequest request, RequestState state) {
  if (state.call->abandoned()) return Finish(state, state.call->reason());
  const Gate& gate = gates_[state.layer];
  absl::StatusOr<RoutedBatch> result =
      gate.Read(request, options_.routing, options_.max_request_bytes / 4);
  request.Clear();
  const absl::Status status =
      !result.ok()
          ? result.status()
          : gate.Route(
                *result,
                [&] { return services_.view()->Busyness(state.layer); },
                *gate_threads_);
  if (!status.ok()) return Finish(state, status);
  const auto routed = std::make_shared<const RoutedBatch>(*std::move(result));
  state.routed = routed;
  state.stage_start = metrics_.route_time.RecordSince(state.arrival);
  metrics_.request_tokens.Observe(static_cast<double>(routed->tokens.tokens()));

  const LayerSpec& layer = checkpoint_.spec().layers[state.layer];
  DispatchRequest work = {
      .layer = state.layer,
      .layer_name = layer.name,
      .routed_cost = ExpertCost::Of(layer.experts.front().shape),
      .shared_cost =
          layer.shared ? ExpertCost::Of(layer.shared->shape) : ExpertCost(),
      .batch = {routed, &routed->tokens},
      .call = state.call,
      .id = state.id};
  dispatcher_.Start(
      std::move(work), Assignments::Of(routed->routing, routed->shared),
      [this, state = std::move(state)](
          absl::StatusOr<std::vector<Part>> parts) mutable {
        if (!parts.ok()) return Finish(state, parts.status());
        state.stage_start =
            metrics_.experts_time.RecordSince(state.stage_start);
        const TokenBatch& batch = state.routed->tokens;
        const int64_t cost =
            8 * batch.tokens() * batch.row_bytes() * (1 + std::ssize(*parts));
        tasks_.Run(cost, [this, parts = *std::move(parts),
                          state = std::move(state)]() mutable {
          Combine(std::move(parts), std::move(state));
        });
      });
}

void Router::Combine(std::vector<Part> parts, RequestState state) {
  const RoutedBatch& routed = *state.routed;
  absl::StatusOr<v1::ForwardResponse> reply =
      MakeReply(routed, std::move(parts), state.form);
  if (reply.ok()) {
    routing_stats_->Add(state.layer, routed.counts);
    metrics_.combine_time.RecordSince(state.stage_start);
    metrics_.total_time.RecordSince(state.arrival);
  }
  Finish(state, std::move(reply));
}

void Router::Finish(RequestState& state,
                    absl::StatusOr<v1::ForwardResponse> result) {
  metrics_.in_flight.Decrement();
  LogRequest(state.id, checkpoint_.spec().layers[state.layer].name,
             clock_.Now() - state.arrival, result.status());
  if (result.ok()) result->set_request_id(state.id);
  std::exchange(state.done, nullptr)(std::move(result));
  const absl::MutexLock lock(mutex_);
  --unfinished_requests_;
}

absl::StatusOr<v1::IdentifyResponse> Router::Identify(
    const std::string& layer_name) const {
  ASSIGN_OR_RETURN(const int number, FindLayer(layer_name));
  const StoredLayer& layer =
      checkpoint_.stored(checkpoint_.spec().layers[number]);
  v1::IdentifyResponse identity;
  identity.set_checkpoint_id(checkpoint_id_);
  identity.mutable_settings()->insert(checkpoint_.settings().begin(),
                                      checkpoint_.settings().end());
  identity.set_block(layer.block);
  identity.set_sha256(fingerprints_[number].samples);
  for (const TensorRange& range : IdentifyingRanges(layer)) {
    v1::TensorRange& sample = *identity.add_samples();
    sample.set_tensor(range.tensor->name.substr(layer.block.size()));
    sample.set_offset(range.offset);
    sample.set_bytes(range.bytes);
  }
  return identity;
}

v1::DescribeResponse Router::Describe() const {
  const std::shared_ptr<const PoolView> view = services_.view();
  v1::DescribeResponse description;
  description.set_model_type(checkpoint_.spec().model_type);
  description.set_checkpoint_id(checkpoint_id_);
  description.set_quantize(Name(checkpoint_.quantize()));
  description.set_hidden_size(checkpoint_.spec().hidden());
  description.set_covered(view->covered);
  description.set_max_request_bytes(options_.max_request_bytes);
  *description.mutable_default_options() = options_.routing;
  for (int number = 0; number < std::ssize(gates_); ++number) {
    v1::LayerStatus& layer = *description.add_layers();
    layer.set_name(checkpoint_.spec().layers[number].name);
    const RoutingCounts counts = routing_stats_->Read(number);
    layer.set_requests(counts.requests);
    *layer.mutable_stats() = counts.ToStats();
    layer.set_num_experts(gates_[number].experts());
    layer.set_top_k(checkpoint_.spec().layers[number].rule.top_k);
    for (const int32_t expert : view->layers[number].missing)
      layer.add_missing_experts(expert);
  }
  for (const PoolView::Service& service : view->services) {
    v1::ServiceStatus& status = *description.add_services() = service.status;
    *status.mutable_load() = service.link->load();
  }
  return description;
}

}  // namespace moegate
