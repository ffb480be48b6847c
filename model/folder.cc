#include "model/folder.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "model/json.h"

namespace moegate {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";

// A dangling link counts, so that the error is about it.
bool IsListed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

absl::StatusOr<TensorMap> OpenShards(const fs::path& folder,
                                     const JsonObject& index) {
  ASSIGN_OR_RETURN(const JsonObject weight_map, index.Object("weight_map"));
  std::map<std::string, TensorMap> shards;
  TensorMap tensors;
  for (const std::string& name : weight_map.Keys()) {
    ASSIGN_OR_RETURN(const std::string shard, weight_map.Text(name));
    if (!shards.contains(shard)) {
      const fs::path relative = fs::path(shard).lexically_normal();
      if (relative.empty() || relative.is_absolute() ||
          *relative.begin() == ".." || shard.find('\0') != std::string::npos) {
        return InvalidArgument("shard ", Quote(shard),
                               " is outside the model's folder");
      }
      ASSIGN_OR_RETURN(shards[shard], OpenSafetensors(folder / relative));
    }
    if (!tensors.insert(shards[shard].extract(name)).inserted) {
      return absl::NotFoundError(absl::StrCat(
          "tensor ", Quote(name), " is missing from its shard ", Quote(shard)));
    }
  }
  return tensors;
}

std::string ConversionCommand(const fs::path& folder) {
  return absl::StrCat(
      R"(python -c "import sys, transformers as t; m = sys.argv[1]; )"
      R"(getattr(t, t.AutoConfig.from_pretrained(m).architectures[0]))"
      R"sh(.from_pretrained(m, dtype='auto').save_pretrained('converted')" ')sh",
      absl::StrReplaceAll(folder.string(), {{"'", R"('\'')"}}), "'");
}

absl::StatusOr<TensorMap> OpenOnlyFile(const fs::path& folder) {
  std::multimap<std::string, fs::path> by_extension;
  std::error_code error;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with('.'))
      by_extension.emplace(entry.path().extension(), entry.path());
  }
  if (error)
    return absl::ErrnoToStatus(error.value(), "cannot list " + folder.string());
  const size_t count = by_extension.count(".safetensors");
  if (count == 1)
    return OpenSafetensors(by_extension.find(".safetensors")->second);
  if (count > 1) {
    return absl::NotFoundError(absl::StrCat(folder.string(), " has ", count,
                                            " safetensors files but neither ",
                                            kSingleFile, " nor ", kIndexFile));
  }
  if (const auto gguf = by_extension.find(".gguf");
      gguf != by_extension.end()) {
    return absl::UnimplementedError(
        absl::StrCat(gguf->second.string(),
                     " is GGUF, which is not supported: use the model's "
                     "safetensors release"));
  }
  for (const char* extension : {".bin", ".pt", ".pth"}) {
    if (const auto pickle = by_extension.find(extension);
        pickle != by_extension.end()) {
      return absl::UnimplementedError(
          absl::StrCat(pickle->second.string(), " is a PyTorch ", extension,
                       " file, but only safetensors are read. This writes them "
                       "to a new folder, converted:\n  ",
                       ConversionCommand(folder)));
    }
  }
  return absl::NotFoundError(absl::StrCat(folder.string(), " has neither ",
                                          kSingleFile, " nor ", kIndexFile));
}

}  // namespace

fs::path HubCacheFolder() {
  const std::vector<std::pair<const char*, fs::path>> places = {
      {"HF_HUB_CACHE", ""},
      {"HUGGINGFACE_HUB_CACHE", ""},
      {"HF_HOME", "hub"},
      {"XDG_CACHE_HOME", "huggingface/hub"},
      {"HOME", ".cache/huggingface/hub"}};
  for (const auto& [variable, below] : places) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return value / below;
  }
  return {};
}

absl::StatusOr<fs::path> FindModelFolder(std::string_view model,
                                         const fs::path& hub_cache) {
  std::error_code ignored;
  if (fs::is_directory(model, ignored)) return model;
  if (fs::exists(model, ignored)) {
    return InvalidArgument(model,
                           " is a file: name the folder that holds config.json "
                           "and the safetensors files");
  }
  const fs::path repository =
      hub_cache / ("models--" + absl::StrReplaceAll(model, {{"/", "--"}}));
  std::string revision;
  if (std::ifstream(repository / "refs/main") >> revision) {
    fs::path snapshot = repository / "snapshots" / revision;
    if (fs::is_directory(snapshot, ignored)) return snapshot;
  }
  return absl::NotFoundError(absl::StrCat(
      "model ", Quote(model),
      " is neither a folder nor in the Hugging Face cache at ",
      hub_cache.string(), "; `hf download ID` puts a model there"));
}

absl::StatusOr<TensorMap> OpenFolderTensors(const fs::path& folder) {
  if (IsListed(folder / kSingleFile))
    return OpenSafetensors(folder / kSingleFile);
  if (!IsListed(folder / kIndexFile)) return OpenOnlyFile(folder);
  ASSIGN_OR_RETURN(const JsonObject index,
                   JsonObject::ReadFile(folder / kIndexFile));
  return WithContext(OpenShards(folder, index), kIndexFile);
}

}  // namespace moegate
