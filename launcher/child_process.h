#ifndef MOEGATE_LAUNCHER_CHILD_PROCESS_H_
#define MOEGATE_LAUNCHER_CHILD_PROCESS_H_

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace moegate {

inline constexpr const char* kThisProgram = "/proc/self/exe";

// A child process. It cannot outlive its parent:
// the destructor kills it, and so does the kernel when the thread that started
// it ends, even by SIGKILL. Not thread-safe.
class ChildProcess {
 public:
  // `arguments` leave out the program's name. `environment` holds NAME=value
  // entries, and is the child's whole environment.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(
      const std::filesystem::path& program, std::vector<std::string> arguments,
      std::vector<std::string> environment);

  ChildProcess(pid_t pid, int output) : pid_(pid), output_(output) {}
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  // The pipe from the child's standard output, to pass to poll(). It is
  // negative once the child has exited.
  int output() const { return output_; }

  // Reads once from the pipe, and returns the lines that are now complete. Call
  // it when the pipe is readable. At end of file, it reaps the child.
  std::vector<std::string> ReadLines();

  // Sends SIGTERM.
  void Terminate() const;

  // How the child ended, such as "exited with status 1". Empty while it runs.
  const std::string& exit_description() const { return exit_description_; }

 private:
  void Reap();

  const pid_t pid_;
  int output_;
  std::string partial_line_;
  std::string exit_description_;
};

}  // namespace moegate

#endif  // MOEGATE_LAUNCHER_CHILD_PROCESS_H_
