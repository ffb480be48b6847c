#include "rpc/transport.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <limits>

#include "absl/base/no_destructor.h"
#include "absl/flags/reflection.h"
#include "absl/log/check.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/server_builder.h"
#include "rpc/security/tls.h"

namespace moegate {

namespace {

// How long a keepalive ping may go unanswered. gRPC has no macro for this
// argument, and its default is a minute.
constexpr const char* kPingTimeoutArgument = "grpc.http2.ping_timeout_ms";
constexpr int kPingTimeoutMs = 20'000;

using Traits = grpc::SerializationTraits<google::protobuf::MessageLite>;

// gRPC joins its callback threads when the last channel or server that uses
// them is destroyed. It aborts if that happens on one of those threads, as it
// does when a stream outlives its owner. This object prevents that by using the
// threads for ever: it prepares a call, never started, on a channel that has no
// target.
struct CallbackThreadKeeper {
  CallbackThreadKeeper() {
    stub.PrepareBidiStreamingCall(&context, "/", {}, &reactor);
  }

  grpc::GenericStub stub{grpc::CreateChannel("", nullptr)};
  grpc::ClientContext context;
  grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> reactor;
};

}  // namespace

void ConfigureProcess() {
  // The prebuilt Abseil would otherwise track the order of every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // gRPC's newer socket layer passes every event between threads, which doubles
  // the time of a small call. Its variable would reach grpcio too, if that is
  // in the same process, so the flag is set instead.
  absl::CommandLineFlag* flag = absl::FindCommandLineFlag("grpc_experiments");
  if (std::string error;
      flag != nullptr && std::getenv("GRPC_EXPERIMENTS") == nullptr)
    flag->ParseFrom("-event_engine_client,-event_engine_listener", &error);
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(
    Address address, const ServerAccess& access, grpc::Service& service,
    const ListenerLimits& limits,
    grpc::CallbackGenericService* generic_service) {
  ASSIGN_OR_RETURN(const auto credentials, CredentialsFor(access));
  grpc::EnableDefaultHealthCheckService(true);
  google::protobuf::LinkMessageReflection<
      grpc::health::v1::HealthCheckRequest>();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  const std::string requested = address.ToString();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(requested, credentials, &address.port);
  builder.RegisterService(&service);
  if (generic_service != nullptr)
    builder.RegisterCallbackGenericService(generic_service);
  // Otherwise a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::min<int64_t>(
      limits.max_message_bytes, std::numeric_limits<int>::max())));
  if (limits.connection_age != absl::InfiniteDuration()) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(absl::ToInt64Milliseconds(limits.connection_age)));
  }
  // A caller whose machine has gone is noticed in under a minute, not in two
  // hours.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  builder.AddChannelArgument(kPingTimeoutArgument, kPingTimeoutMs);
  // Let callers send keepalive pings too.
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr)
    return absl::UnavailableError("cannot listen on " + requested);
  return std::make_unique<Listener>(std::move(address), std::move(server));
}

Listener::~Listener() { server_->Shutdown(std::chrono::system_clock::now()); }

void Listener::SetServing(const std::string& health_name, bool serving) {
  server_->GetHealthCheckService()->SetServingStatus(health_name, serving);
}

RawReactor* RefuseCall(const absl::Status& status) {
  struct Refusal final : RawReactor {
    void OnDone() override { delete this; }
  };
  auto* reactor = new Refusal;
  reactor->Finish(ToGrpc(status));
  return reactor;
}

void AwaitDrained(const Budget& budget) {
  // Kubernetes waits 30 s by default before it kills.
  const absl::Time deadline = absl::Now() + absl::Seconds(20);
  // The loop sleeps once more after the budget empties, so that the last frames
  // can reach their sockets.
  for (bool drained = false; !drained && absl::Now() < deadline;
       absl::SleepFor(absl::Milliseconds(50)))
    drained = budget.used() == 0;
}

absl::Status CheckToken(const grpc::ServerContextBase& context,
                        const std::string& token) {
  if (token.empty()) return absl::OkStatus();
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end())
    return absl::UnauthenticatedError("the call has no token");
  if (BearsToken({header->second.data(), header->second.size()}, token))
    return absl::OkStatus();
  return absl::UnauthenticatedError("the call has the wrong token");
}

absl::StatusOr<Dialer> Dialer::Create(const ClientAccess& access) {
  ASSIGN_OR_RETURN(auto credentials, CredentialsFor(access));
  return Dialer(std::move(credentials), access.token);
}

void Dialer::Authorize(grpc::ClientContext& context) const {
  if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
}

std::shared_ptr<grpc::Channel> Dialer::Open(const Peer& peer) const {
  static const absl::NoDestructor<CallbackThreadKeeper> keeper;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // gRPC's defaults would leave a restarted service idle for up to two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 400);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Despite its name, this is the time allowed for one connection attempt.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 1500);
  // Keepalive pings end a call with no deadline if its server's host vanishes.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(kPingTimeoutArgument, kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // An HTTP proxy that was configured for downloads must not see activations.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Transparent retries would keep a copy of what each stream has sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The server's certificate is checked against its name, not its IP address.
  const std::string authority =
      Address{peer.name, peer.address.port}.ToString();
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, authority);
  // This has no port, because it is also sent as the TLS server name.
  arguments.SetSslTargetNameOverride(peer.name);
  // Shuffling spreads the callers of one DNS name over its addresses.
  arguments.SetServiceConfigJSON(
      R"({"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]})");
  return grpc::CreateCustomChannel("dns:///" + peer.address.ToString(),
                                   credentials_, arguments);
}

absl::Status ParseMessage(grpc::ByteBuffer bytes,
                          google::protobuf::MessageLite& message) {
  if (Traits::Deserialize(&bytes, &message).ok()) return absl::OkStatus();
  return InvalidArgument("the message is not a valid ", message.GetTypeName());
}

grpc::ByteBuffer SerializeMessage(
    const google::protobuf::MessageLite& message) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  // Serialising fails only at 2 GiB, which no reply is allowed to reach.
  CHECK_OK(FromGrpc(Traits::Serialize(message, &bytes, &owned)));
  return bytes;
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

}  // namespace moegate
