#include "embedded/pool_flags.h"

#include <algorithm>

#include "CLI/CLI.hpp"
#include "base/status.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/local_pool_flags.h"
#include "cli/flags/router_flags.h"
#include "cli/flags/value_flags.h"

namespace moegate {

absl::StatusOr<PoolFlags> PoolFlags::Parse(std::vector<std::string> arguments) {
  PoolFlags flags;
  ExpertAccessFlags to_experts;
  CLI::App command;
  command.set_help_flag();
  AddModelFlag(command, "--model", flags.model);
  AddQuantizeFlag(command, flags.quantize);
  AddLocalPoolFlags(command, flags.layout);
  command.add_flag("--model-on-cpu", flags.model_on_cpu);
  flags.endpoints.AddTo(command);
  command.get_option("--listen")->required(false);
  AddExpertsFlag(command, flags.router);
  to_experts.AddTo(command);
  AddRouterFlags(command, flags.router);

  flags.holds_experts = std::erase(arguments, "--devices=none") == 0;
  // CLI11 takes a vector's arguments from its back.
  std::ranges::reverse(arguments);
  try {
    command.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return InvalidArgument(error.what());
  }
  flags.endpoints.listens = command.count("--listen") > 0;
  if (!flags.holds_experts &&
      (flags.router.experts.empty() || flags.layout.shards > 0 ||
       flags.layout.replicas > 1)) {
    return InvalidArgument(
        "--devices none needs --experts, and takes no --services or "
        "--replicas");
  }
  ASSIGN_OR_RETURN(flags.router.expert_access,
                   to_experts.Read(flags.endpoints));
  return flags;
}

}  // namespace moegate
