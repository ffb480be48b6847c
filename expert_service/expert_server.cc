#include "expert_service/expert_server.h"

#include <optional>
#include <utility>

#include "base/status.h"
#include "moegate/v1/expert_service.grpc.pb.h"
#include "rpc/stream/stream_server.h"
#include "rpc/transport.h"

namespace moegate {
namespace {

// The answer needs no content of its own, because every response gets the load.
std::optional<v1::ComputeResponse> AnswerHeartbeat(
    const v1::ComputeRequest& request) {
  if (!request.has_heartbeat()) return std::nullopt;
  return v1::ComputeResponse();
}

class GrpcExpertServer final
    : public ExpertServer,
      public v1::ExpertService::WithRawCallbackMethod_Compute<
          v1::ExpertService::WithStreamedUnaryMethod_Manage<
              v1::ExpertService::Service>> {
 public:
  GrpcExpertServer(const ExpertServerOptions& options, Clock& clock,
                   prometheus::Registry& registry)
      : options_(options),
        clock_(clock),
        service_(options.service, clock, registry) {}

  absl::Status Listen() {
    ASSIGN_OR_RETURN(listener_,
                     Listener::Start(options_.address, options_.access, *this,
                                     {kMaxWorkBytes}));
    SetHealthy(false);
    return absl::OkStatus();
  }

  Address address() const override { return listener_->address(); }

  void Serve(std::unique_ptr<ExpertStore> store) override {
    service_.Serve(std::move(store));
    SetHealthy(true);
  }

  void ReadDevice() override { service_.ReadDevice(); }

  void Drain() override {
    service_.StartDraining();
    SetHealthy(false);
    AwaitDrained(service_.budget());
  }

  RawReactor* Compute(grpc::CallbackServerContext* context) override {
    if (const absl::Status allowed =
            Authorize(*context, options_.access.token, service_);
        !allowed.ok())
      return RefuseCall(allowed);
    const auto add_status = [this, sent_version = uint64_t{0}](
                                v1::ComputeResponse& response) mutable {
      service_.AddStatus(response, sent_version);
    };
    return new StreamServer<v1::ComputeRequest, v1::ComputeResponse>(
        service_, clock_,
        {.intercept = AnswerHeartbeat, .before_write = add_status});
  }

  // This is a synchronous method, so it may block. It is the streamed form of
  // Manage, so that the token is checked before the body is read.
  grpc::Status StreamedManage(
      grpc::ServerContext* context,
      grpc::ServerUnaryStreamer<v1::ManageRequest, v1::ManageResponse>* stream)
      override {
    if (const absl::Status allowed = CheckAdminToken(*context); !allowed.ok())
      return ToGrpc(allowed);
    v1::ManageRequest request;
    if (!stream->Read(&request))
      return ToGrpc(InvalidArgument("the message is not a valid ",
                                    request.GetTypeName()));
    if (const absl::Status changed = ChangeCopies(*context, request);
        !changed.ok())
      return ToGrpc(changed);
    v1::ComputeResponse status;
    uint64_t sent_version = 0;
    service_.AddStatus(status, sent_version);
    v1::ManageResponse response;
    *response.mutable_holdings() = status.holdings();
    *response.mutable_load() = status.load();
    stream->Write(response);
    return grpc::Status::OK;
  }

 private:
  void SetHealthy(bool healthy) {
    listener_->SetServing(v1::ExpertService::service_full_name(), healthy);
  }

  absl::Status CheckAdminToken(const grpc::ServerContext& context) const {
    if (options_.access.admin_token.empty())
      return absl::PermissionDeniedError(
          "it was started without an admin token, so nobody may manage it");
    return WithContext(CheckToken(context, options_.access.admin_token),
                       "the admin token is needed");
  }

  // Unloads come first, to make room for the loads.
  absl::Status ChangeCopies(const grpc::ServerContext& context,
                            const v1::ManageRequest& request) {
    if (service_.state() != v1::SERVICE_STATE_READY)
      return absl::UnavailableError("it is loading or stopping");
    for (const bool held : {false, true}) {
      for (const v1::LayerExperts& layer :
           held ? request.load() : request.unload()) {
        for (const int32_t expert : layer.experts()) {
          if (context.IsCancelled()) return absl::CancelledError();
          RETURN_IF_ERROR(service_.SetCopy(layer.layer(), expert, held));
        }
      }
    }
    return absl::OkStatus();
  }

  const ExpertServerOptions options_;
  Clock& clock_;
  ExpertService service_;
  // Declared last so that it is destroyed first: its RPCs use the other
  // members.
  std::unique_ptr<Listener> listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ExpertServer>> ExpertServer::Start(
    const ExpertServerOptions& options, Clock& clock,
    prometheus::Registry& registry) {
  auto server = std::make_unique<GrpcExpertServer>(options, clock, registry);
  RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace moegate
