#include "cli/flags/endpoints.h"

#include "absl/log/log.h"
#include "base/status.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/flags/settings.h"
#include "cli/flags/value_flags.h"

namespace moegate {

EndpointFlags EndpointFlags::ForRouter() {
  return {.listen = std::string(kDefaultRouter),
          .default_metrics = "127.0.0.1:7071"};
}

void EndpointFlags::AddTo(CLI::App& command) {
  command
      .add_option("--listen", listen,
                  "The gRPC address; port 0 takes a free port")
      ->type_name("HOST:PORT")
      ->capture_default_str()
      ->required(listen.empty());
  command
      .add_option("--metrics", metrics,
                  "The address of the Prometheus metrics, or off")
      ->type_name("HOST:PORT")
      ->default_str(default_metrics);
  command
      .add_flag(
          "--insecure", insecure,
          "Allow addresses beyond loopback, without TLS and authentication")
      ->group(kAccessGroup);
  AddCertificateFlags(command, access.cert, access.key);
  AddFileFlag(command, "--tls-client-ca", access.client_ca,
              "Serve only callers whose certificate this authority signed");
  token.emplace(CallerToken())
      .AddTo(command, "Serve only callers that have this token");
}

void AddInFlightFlag(CLI::App& command, int64_t& bytes) {
  AddParsedFlag(command, "--max-in-flight", bytes, ParseBytes,
                "The most memory for requests that are not yet answered")
      ->type_name("SIZE")
      ->default_str(FormatBytes(bytes));
}

absl::StatusOr<Endpoints> Endpoints::Open(const EndpointFlags& flags) {
  Endpoints endpoints = {.access = flags.access};
  AddGauge(*endpoints.registry, "moegate_build_info", "Always 1.",
           {{"version", std::string(kVersion)}})
      .Set(1);
  if (flags.token) {
    ASSIGN_OR_RETURN(endpoints.access.token, flags.token->Read());
  }
  const bool allow_non_loopback =
      flags.insecure || endpoints.access.is_closed();
  if (flags.listens) {
    ASSIGN_OR_RETURN(
        endpoints.listen,
        WithContext(ListenAddress(flags.listen, allow_non_loopback),
                    "--listen"));
  }
  const std::string wanted = flags.metrics.value_or(flags.default_metrics);
  if (wanted == "off") return endpoints;
  absl::StatusOr<Address> address = ListenAddress(wanted, allow_non_loopback);
  // Nobody asked for the default port, so it must not stop a second router from
  // starting on the same machine.
  if (!flags.metrics && absl::IsAlreadyExists(address.status())) {
    LOG(WARNING)
        << wanted
        << " is taken, so metrics go to a free port; choose one with --metrics";
    address = Address{"127.0.0.1", 0};
  }
  RETURN_IF_ERROR(WithContext(address.status(), "--metrics"));
  ASSIGN_OR_RETURN(endpoints.metrics,
                   MetricsEndpoint::Start(*address, endpoints.registry));
  return endpoints;
}

}  // namespace moegate
