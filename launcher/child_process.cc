#include "launcher/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace moegate {

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    const std::filesystem::path& program, std::vector<std::string> arguments,
    std::vector<std::string> environment) {
  std::error_code error;
  arguments.insert(arguments.begin(),
                   std::filesystem::is_symlink(program, error)
                       ? program.parent_path() /
                             std::filesystem::read_symlink(program, error)
                       : program);
  if (error)
    return absl::ErrnoToStatus(error.value(),
                               "cannot find " + program.string());
  const auto null_terminated = [](std::vector<std::string>& texts) {
    std::vector<char*> pointers(texts.size() + 1);
    for (size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
    return pointers;
  };
  const std::vector<char*> argv = null_terminated(arguments);
  const std::vector<char*> envp = null_terminated(environment);

  std::array<int, 2> pipe = {};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) {
    // getppid() detects a parent that died before prctl() took effect.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        dup2(pipe[1], STDOUT_FILENO) >= 0) {
      execve(argv.front(), argv.data(), envp.data());
      // If this program's file has been replaced or deleted since it started,
      // only kThisProgram still leads to it. It is the second choice because
      // `ps` would call the process "exe".
      execve(program.c_str(), argv.data(), envp.data());
    }
    _exit(127);
  }
  const int fork_error = errno;
  close(pipe[1]);
  if (pid > 0) return std::make_unique<ChildProcess>(pid, pipe[0]);
  close(pipe[0]);
  return absl::ErrnoToStatus(fork_error, "cannot start a process");
}

ChildProcess::~ChildProcess() {
  if (output_ < 0) return;
  kill(pid_, SIGKILL);
  Reap();
}

void ChildProcess::Terminate() const { kill(pid_, SIGTERM); }

std::vector<std::string> ChildProcess::ReadLines() {
  std::array<char, 4096> bytes = {};
  const ssize_t count =
      TEMP_FAILURE_RETRY(read(output_, bytes.data(), bytes.size()));
  if (count <= 0) {
    Reap();
    return {};
  }
  partial_line_.append(bytes.data(), count);
  std::vector<std::string> lines = absl::StrSplit(partial_line_, '\n');
  partial_line_ = lines.back();
  lines.pop_back();
  return lines;
}

void ChildProcess::Reap() {
  close(output_);
  output_ = -1;
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  exit_description_ =
      WIFSIGNALED(status)
          ? absl::StrCat("was killed by signal ", WTERMSIG(status))
          : absl::StrCat("exited with status ", WEXITSTATUS(status));
}

}  // namespace moegate
