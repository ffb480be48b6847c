#ifndef MOEGATE_CLI_FLAGS_ROUTER_FLAGS_H_
#define MOEGATE_CLI_FLAGS_ROUTER_FLAGS_H_

#include "CLI/CLI.hpp"
#include "cli/flags/access_flags.h"
#include "cli/flags/endpoints.h"
#include "router/router_options.h"

namespace moegate {

// Adds the flags that `router` and `up` share: limits, the replica policy, and
// the default routing options.
void AddRouterFlags(CLI::App& command, RouterOptions& options);

// Adds --experts.
CLI::Option* AddExpertsFlag(CLI::App& command, RouterOptions& options);

// The flags with which a router calls services that it did not start.
struct ExpertAccessFlags {
  void AddTo(CLI::App& command);
  // Reads the token. `endpoints` are the router's own.
  absl::StatusOr<ClientAccess> Read(const EndpointFlags& endpoints) const;

  std::string ca;
  TokenFlag token = ExpertToken();
};

}  // namespace moegate

#endif  // MOEGATE_CLI_FLAGS_ROUTER_FLAGS_H_
