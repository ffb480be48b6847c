#include "cli/flags/router_flags.h"

#include "base/host.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/flags/routing_flags.h"
#include "cli/flags/value_flags.h"

namespace moegate {
namespace {

absl::StatusOr<int64_t> ParseRequestLimit(std::string_view text) {
  // A protobuf message must stay below 2 GiB, and a request may also carry a
  // mask and a routing.
  constexpr int64_t kMaxBytes = int64_t{1} << 30;
  ASSIGN_OR_RETURN(const int64_t bytes, ParseBytes(text));
  if (bytes > kMaxBytes)
    return InvalidArgument(text, " is above the highest limit, ",
                           FormatBytes(kMaxBytes));
  return bytes;
}

}  // namespace

void AddRouterFlags(CLI::App& command, RouterOptions& options) {
  options.threads = AvailableCores();
  AddParsedFlag(command, "--max-request-size", options.max_request_bytes,
                ParseRequestLimit, "The most activations in one request")
      ->type_name("SIZE")
      ->default_str(FormatBytes(options.max_request_bytes));
  AddInFlightFlag(command, options.max_in_flight_bytes);
  command.add_flag_callback(
      "--round-robin",
      [&options] { options.replica_policy = ReplicaPolicy::kRoundRobin; },
      "Take replicas in turn, whatever their load: a baseline for benchmarks");
  AddRoutingFlags(command, options.routing);
}

CLI::Option* AddExpertsFlag(CLI::App& command, RouterOptions& options) {
  return AddParsedList(
             command, "--experts", options.experts, Address::Parse,
             "The expert services; a DNS name stands for all its addresses, "
             "and is polled")
      ->type_name("HOST:PORT,...");
}

void ExpertAccessFlags::AddTo(CLI::App& command) {
  AddCaFlag(command, ca,
            "Use TLS to the expert services, and trust those that this "
            "authority signed");
  token.AddTo(command, "The token that the expert services ask for");
}

absl::StatusOr<ClientAccess> ExpertAccessFlags::Read(
    const EndpointFlags& endpoints) const {
  ClientAccess access = {.ca = ca, .insecure = endpoints.insecure};
  ASSIGN_OR_RETURN(access.token, token.Read());
  // Over TLS, the router presents its server certificate to the services too.
  if (!ca.empty()) {
    access.cert = endpoints.access.cert;
    access.key = endpoints.access.key;
  }
  return access;
}

}  // namespace moegate
