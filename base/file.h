#ifndef MOEGATE_BASE_FILE_H_
#define MOEGATE_BASE_FILE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace moegate {

// An open, read-only regular file. Any number of threads may read it.
//
// It is read, not mapped: mapped pages would count towards the process's
// memory, and a file cut short would be a crash in place of an error.
class File {
 public:
  static absl::StatusOr<std::shared_ptr<const File>> Open(
      const std::filesystem::path& path);

  File(std::string path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  // Reads exactly `bytes`.
  absl::Status Read(int64_t offset, int64_t bytes, void* out) const;
  absl::StatusOr<std::string> ReadText(int64_t offset, int64_t bytes) const;

 private:
  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

// False only if the path is known to be absent, so that a caller may make it
// anew.
absl::StatusOr<bool> Exists(const std::filesystem::path& path);

// With its parents. It may exist already.
absl::Status CreateFolder(const std::filesystem::path& path);

// The whole file, unless it has more than `limit` bytes.
absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path,
                                          int64_t limit);

// Writes the pieces to a file that then takes the place of `path`, so that a
// reader sees all of it or none, and a failure leaves the old one.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         std::span<const std::string_view> pieces,
                         mode_t mode = 0666);

// The same for a path that a user named, except that a link or a device, such
// as /dev/null, is written to and not replaced.
absl::Status WriteOutput(const std::filesystem::path& path,
                         std::span<const std::string_view> pieces);

}  // namespace moegate

#endif  // MOEGATE_BASE_FILE_H_
