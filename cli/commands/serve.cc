#include <unistd.h>

#include <cerrno>
#include <string>
#include <vector>

#include "cli/commands/commands.h"

namespace moegate {

// The endpoint is in the Python package, whose own `moegate` command never
// comes here.
Action DefineServe(CLI::App& command) {
  command.set_help_flag();
  command.prefix_command();
  return [&command] {
    std::vector<std::string> arguments = {"python3", "-m", "moegate", "serve"};
    for (const std::string& argument : command.remaining())
      arguments.push_back(argument);
    std::vector<char*> pointers(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); ++i)
      pointers[i] = arguments[i].data();
    execvp(pointers.front(), pointers.data());
    return absl::ErrnoToStatus(
        errno, "it needs python3, with the package moegate[serve]");
  };
}

}  // namespace moegate
