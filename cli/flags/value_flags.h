#ifndef MOEGATE_CLI_FLAGS_VALUE_FLAGS_H_
#define MOEGATE_CLI_FLAGS_VALUE_FLAGS_H_

// Declares flags by the type of their value. Each function stores the value in
// `target` during parsing, so `target` must live as long as `command`.

#include <string>
#include <string_view>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/time/time.h"
#include "kernels/quantizer.h"

namespace moegate {

// Returns the value, or throws the error in the form that CLI11 reports.
template <typename T>
T ValueOrFlagError(const std::string& flag, absl::StatusOr<T> parsed) {
  if (!parsed.ok())
    throw CLI::ValidationError(flag, std::string(parsed.status().message()));
  return *std::move(parsed);
}

// A flag whose text `parse` turns into the value of `target`.
template <typename Target, typename T>
CLI::Option* AddParsedFlag(CLI::App& command, const std::string& flag,
                           Target& target,
                           absl::StatusOr<T> (*parse)(std::string_view),
                           const std::string& help) {
  return command.add_option_function<std::string>(
      flag,
      [flag, &target, parse](const std::string& text) {
        target = ValueOrFlagError(flag, parse(text));
      },
      help);
}

// The same for a list, with commas between its items.
template <typename T>
CLI::Option* AddParsedList(CLI::App& command, const std::string& flag,
                           std::vector<T>& target,
                           absl::StatusOr<T> (*parse)(std::string_view),
                           const std::string& help) {
  return command
      .add_option_function<std::vector<std::string>>(
          flag,
          [flag, &target, parse](const std::vector<std::string>& items) {
            for (const std::string& item : items)
              target.push_back(ValueOrFlagError(
                  flag, parse(absl::StripAsciiWhitespace(item))));
          },
          help)
      ->delimiter(',');
}

// A transform for numeric flags. Without it, CLI11 reads 010 as octal.
std::string StripLeadingZeros(std::string text);

// A whole number from 1 to `max`. If `target` is positive now, the help shows
// it as the default.
void AddCountFlag(CLI::App& command, const std::string& flag, int& target,
                  int max, const std::string& help);

// A number of seconds, which may be zero or a fraction.
void AddSecondsFlag(CLI::App& command, const std::string& flag,
                    absl::Duration& target, const std::string& help);

// The required checkpoint. `name` is "--model", or "model" for a positional
// argument.
void AddModelFlag(CLI::App& command, const std::string& name,
                  std::string& model);

void AddQuantizeFlag(CLI::App& command, Quantize& mode);

}  // namespace moegate

#endif  // MOEGATE_CLI_FLAGS_VALUE_FLAGS_H_
