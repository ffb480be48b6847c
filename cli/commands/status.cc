#include "base/status.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>
#include <sstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/stop_signal.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/value_flags.h"
#include "cli/output/load_report.h"
#include "cli/output/table.h"
#include "google/protobuf/json/json.h"
#include "rpc/load.h"
#include "rpc/router_client.h"

namespace moegate {
namespace {

constexpr absl::Duration kTimeout = absl::Seconds(5);

struct StatusFlags {
  CallerFlags caller;
  absl::Duration wait;
  bool json = false;
  bool watch = false;
};

void PrintServices(const v1::DescribeResponse& description, std::ostream& out) {
  Table table = {{"SERVICE", "STATE", "EXPERTS", "WEIGHTS", "QUEUE", "BUSY",
                  "DEVICE OR PROBLEM"}};
  for (const v1::ServiceStatus& service : description.services()) {
    table.push_back(
        {service.address(), StateName(service.state()),
         absl::StrCat(service.experts_held()),
         FormatBytes(service.resident_bytes()),
         absl::StrCat(service.load().queued_requests()),
         service.load().has_utilization()
             ? absl::StrFormat("%.0f%%", 100 * service.load().utilization())
             : "-",
         service.problem().empty() ? service.device() : service.problem()});
  }
  PrintTable(table, out);
  for (const v1::ServiceStatus& service : description.services()) {
    if (service.kernels().empty()) continue;
    out << "\nKernels of " << service.address()
        << ", by the rows that an expert has:\n  "
        << absl::StrReplaceAll(service.kernels(), {{"; ", "\n  "}}) << "\n";
  }
}

absl::Status PrintJson(const v1::DescribeResponse& description) {
  std::string text;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      description, &text,
      {.always_print_fields_with_no_presence = true,
       .preserve_proto_field_names = true,
       .unquote_int64_if_possible = true}));
  std::cout << text << "\n";
  return absl::OkStatus();
}

// Cuts `text` to a terminal of `rows` lines. The escape codes turn line
// wrapping off while it is printed, so that long lines cannot make the screen
// scroll.
std::string FitToScreen(std::string_view text, size_t rows) {
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  if (lines.size() > rows) {
    lines.resize(rows);
    lines.back() = "(the rest is shown without --watch)";
  }
  return absl::StrCat("\033[?7l", absl::StrJoin(lines, "\n"), "\033[?7h");
}

absl::Status Print(const StatusFlags& flags,
                   const v1::DescribeResponse& description) {
  if (flags.json) return PrintJson(description);
  winsize window = {};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  const int columns = window.ws_col > 0 ? window.ws_col : 140;
  std::ostringstream out;
  out << "Router " << flags.caller.router << " serves a "
      << description.model_type() << " model"
      << (description.quantize().empty() ? "" : " quantised to ")
      << description.quantize() << ", checkpoint "
      << description.checkpoint_id().substr(0, 12) << "\n\n";
  // What changes most comes first, because --watch cuts off what does not fit.
  PrintHeatMap(description, columns, out);
  PrintServices(description, out << "\n");
  PrintLayers(description, out << "\n");
  PrintDeadAndOverloaded(description, out);
  std::cout << (flags.watch && window.ws_row > 1
                    ? FitToScreen(out.str(), window.ws_row)
                    : out.str());
  return absl::OkStatus();
}

// Prints the status every second until interrupted. If the router cannot be
// reached, it prints the error and keeps trying.
absl::Status Watch(const StatusFlags& flags) {
  const StopSignal stop;
  ASSIGN_OR_RETURN(const auto client, flags.caller.Connect());
  const bool redraws = isatty(STDOUT_FILENO) == 1 && !flags.json;
  do {
    const absl::StatusOr<v1::DescribeResponse> description =
        client->Describe(kTimeout);
    if (redraws) std::cout << "\033[H\033[J";
    if (description.ok()) {
      RETURN_IF_ERROR(Print(flags, *description));
    } else {
      std::cerr << description.status().message() << "\n";
    }
    std::cout << (redraws || flags.json ? "" : "\n") << std::flush;
  } while (std::cout && !stop.Wait(absl::Seconds(1)));
  return absl::OkStatus();
}

absl::Status RunStatus(const StatusFlags& flags) {
  if (flags.watch) return Watch(flags);
  ASSIGN_OR_RETURN(const auto client, flags.caller.Connect());
  const absl::Time deadline = absl::Now() + flags.wait;
  absl::StatusOr<v1::DescribeResponse> description = client->Describe(kTimeout);
  while (!(description.ok() && description->covered()) &&
         absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(50));
    description = client->Describe(kTimeout);
  }
  RETURN_IF_ERROR(description.status());

  RETURN_IF_ERROR(Print(flags, *description));
  for (const v1::LayerStatus& layer : description->layers()) {
    if (layer.missing_experts().empty()) continue;
    return absl::UnavailableError(
        absl::StrCat("not every expert is served: layer ", layer.name(),
                     " lacks ", FormatRanges(layer.missing_experts())));
  }
  return absl::OkStatus();
}

}  // namespace

Action DefineStatus(CLI::App& command) {
  const auto flags = std::make_shared<StatusFlags>();
  flags->caller.AddTo(command);
  AddSecondsFlag(
      command, "--wait", flags->wait,
      "Wait this long for the router to start and every expert to be served");
  command.add_flag("--json", flags->json,
                   "Print the reply of Describe as JSON");
  command
      .add_flag("--watch", flags->watch,
                "Refresh every second until interrupted; not with --wait")
      ->excludes("--wait");
  return [flags] { return RunStatus(*flags); };
}

}  // namespace moegate
