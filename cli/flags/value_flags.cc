#include "cli/flags/value_flags.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"

namespace moegate {
namespace {

absl::StatusOr<absl::Duration> ParseSeconds(std::string_view text) {
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && seconds >= 0 && seconds < 1e9)
    return absl::Seconds(seconds);
  return InvalidArgument(Quote(text), " is not a number of seconds");
}

}  // namespace

std::string StripLeadingZeros(std::string text) {
  while (text.size() > 1 && text[0] == '0' && absl::ascii_isdigit(text[1]))
    text.erase(0, 1);
  return text;
}

void AddCountFlag(CLI::App& command, const std::string& flag, int& target,
                  int max, const std::string& help) {
  CLI::Option* option = command.add_option(flag, target, help)
                            ->transform(StripLeadingZeros)
                            ->check(CLI::Range(1, max).description(""))
                            ->type_name("N");
  if (target > 0) option->capture_default_str();
}

void AddSecondsFlag(CLI::App& command, const std::string& flag,
                    absl::Duration& target, const std::string& help) {
  AddParsedFlag(command, flag, target, ParseSeconds, help)
      ->type_name("SECONDS")
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(target)));
}

void AddQuantizeFlag(CLI::App& command, Quantize& mode) {
  AddParsedFlag(command, "--quantize", mode, ParseQuantize,
                "Quantise the experts as they load, which changes the answers "
                "a little. Every process of a pool needs the same")
      ->type_name("int8|int4");
}

void AddModelFlag(CLI::App& command, const std::string& name,
                  std::string& model) {
  command
      .add_option(
          name, model,
          "A checkpoint folder, or the id of a model in the Hugging Face cache")
      ->type_name("MODEL")
      ->required();
}

}  // namespace moegate
