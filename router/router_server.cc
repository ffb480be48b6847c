#include "router/router_server.h"

#include <string_view>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "moegate/v1/router.grpc.pb.h"
#include "rpc/stream/stream_server.h"
#include "rpc/transport.h"
#include "rpc/unary_server.h"

namespace moegate {
namespace {

// How much larger than the largest activations a gRPC message may be. The rest
// is for a mask and the caller's own routing.
constexpr int64_t kMessageSlackBytes = 64 << 20;

// The unary methods are marked generic, which sends their calls to
// CreateReactor before their bodies are read; see rpc/unary_server.h.
using RouterService = v1::Router::WithRawCallbackMethod_ForwardStream<
    v1::Router::WithGenericMethod_Forward<
        v1::Router::WithGenericMethod_Describe<
            v1::Router::WithGenericMethod_Identify<v1::Router::Service>>>>;

class GrpcRouterServer final : public RouterServer,
                               public RouterService,
                               public grpc::CallbackGenericService {
 public:
  GrpcRouterServer(std::shared_ptr<Router> router, ServerAccess access,
                   Clock& clock)
      : router_(std::move(router)),
        access_(std::move(access)),
        clock_(clock),
        stream_share_bytes_(router_->options().max_in_flight_bytes / 4) {}
  ~GrpcRouterServer() override { router_->services().WatchCoverage(nullptr); }

  absl::Status Listen(const Address& address) {
    // Connect to the services first. Otherwise the first callers would be told
    // that experts are missing although their services are running.
    router_->services().AwaitFirstContact(absl::Seconds(2));
    ASSIGN_OR_RETURN(listener_,
                     Listener::Start(address, access_, *this,
                                     {router_->options().max_request_bytes +
                                          kMessageSlackBytes,
                                      absl::Seconds(60)},
                                     this));
    listener_->SetServing(v1::Router::service_full_name(), true);
    router_->services().WatchCoverage([this](bool covered) {
      listener_->SetServing("moegate.coverage", covered);
    });
    return absl::OkStatus();
  }

  Address address() const override { return listener_->address(); }

  void Drain() override {
    listener_->SetServing(v1::Router::service_full_name(), false);
    router_->Drain();
  }

  RawReactor* ForwardStream(grpc::CallbackServerContext* context) override {
    if (const absl::Status allowed = Authorize(*context); !allowed.ok())
      return RefuseCall(allowed);
    return new StreamServer<v1::ForwardStreamRequest,
                            v1::ForwardStreamResponse>(
        *router_, clock_, {.share_bytes = stream_share_bytes_});
  }

  RawReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    std::string_view method = context->method();
    // A caller that wanted another kind of server is told so, whatever its
    // token.
    if (!absl::ConsumePrefix(&method, "/moegate.v1.Router/"))
      return RefuseCall(absl::UnimplementedError(""));
    if (const absl::Status allowed = Authorize(*context); !allowed.ok())
      return RefuseCall(allowed);
    if (method == "Forward") return new UnaryServer(*router_, clock_, *context);
    if (method == "Describe") {
      return new UnaryFunction<v1::DescribeRequest, v1::DescribeResponse>(
          [this](const v1::DescribeRequest&) {
            v1::DescribeResponse description = router_->Describe();
            description.set_instance_id(instance_id_);
            return description;
          });
    }
    if (method == "Identify") {
      return new UnaryFunction<v1::IdentifyRequest, v1::IdentifyResponse>(
          [this](const v1::IdentifyRequest& request) {
            return router_->Identify(request.layer());
          });
    }
    return RefuseCall(absl::UnimplementedError(""));
  }

 private:
  absl::Status Authorize(const grpc::CallbackServerContext& context) {
    return moegate::Authorize(context, access_.token, *router_);
  }

  const std::shared_ptr<Router> router_;
  const ServerAccess access_;
  const std::string instance_id_ = RandomToken();
  Clock& clock_;
  const int64_t stream_share_bytes_;
  // Declared last so that it is destroyed first: its RPCs use the other
  // members.
  std::unique_ptr<Listener> listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RouterServer>> RouterServer::Start(
    const Checkpoint& checkpoint, const RouterOptions& options,
    const Address& address, const ServerAccess& access, Clock& clock,
    MetricsRegistry& registry) {
  absl::BitGen random;
  ASSIGN_OR_RETURN(
      std::unique_ptr<Router> router,
      Router::Create(checkpoint, options, clock, random, registry));
  return Start(std::move(router), address, access, clock);
}

absl::StatusOr<std::unique_ptr<RouterServer>> RouterServer::Start(
    std::shared_ptr<Router> router, const Address& address,
    const ServerAccess& access, Clock& clock) {
  auto server =
      std::make_unique<GrpcRouterServer>(std::move(router), access, clock);
  RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace moegate
