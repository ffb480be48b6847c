#include "model/fingerprint.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace moegate {
namespace {

// A range up to this size takes one read, as a sample would, so all of it
// counts.
constexpr int64_t kWholeBytes = 64 << 10;
constexpr int64_t kSamples = 4;
constexpr int64_t kSampleBytes = 1 << 10;

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

std::string Hex(const Digest& digest) {
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string HexDigest(std::string_view text) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         digest.data());
  return Hex(digest);
}

void AddSamples(const StoredMatrix& matrix, std::vector<TensorRange>& samples) {
  for (const TensorRange& range : RangesOf(matrix)) {
    if (range.bytes <= kWholeBytes) {
      samples.push_back(range);
      continue;
    }
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      samples.push_back({range.tensor,
                         range.offset + (range.bytes - kSampleBytes) * sample /
                                            (kSamples - 1),
                         kSampleBytes});
    }
  }
}

std::string Description(const Layer& layer) {
  const GateRule& rule = layer.rule;
  std::string text = absl::StrFormat(
      "%s %s %d %d %d %a %d %d %d %a", layer.name, Name(layer.gate.type),
      rule.top_k, rule.renormalize, static_cast<int>(rule.score), rule.scale,
      rule.groups, rule.top_groups, rule.group_leaders, rule.jitter);
  const CapacityRule& capacity = rule.capacity;
  absl::StrAppendFormat(
      &text, "\n%d %d %d %a %d %d %a %d %d", rule.hierarchical,
      static_cast<int>(rule.second), rule.renormalize_survivors, rule.least_sum,
      static_cast<int>(capacity.size), capacity.count, capacity.factor,
      capacity.per_sequence, static_cast<int>(capacity.priority));
  for (const std::vector<int32_t>& allowed : rule.modalities)
    absl::StrAppend(&text, "\n", absl::StrJoin(allowed, ","));
  for (const StoredExpert* expert : layer.AllExperts()) {
    const ExpertShape& shape = expert->shape;
    absl::StrAppendFormat(
        &text, "\n%s %d %d %d %d %d %s %a %d", Name(shape.type),
        shape.type.group, expert->up.rows_per_scale, shape.hidden, shape.width,
        shape.gated, Name(shape.activation), shape.limit, shape.weighs_input);
  }
  return text;
}

}  // namespace

std::vector<TensorRange> IdentifyingRanges(const Layer& layer) {
  std::vector<TensorRange> ranges = RangesOf(layer.gate);
  for (const StoredMatrix& gate : layer.group_gates)
    std::ranges::copy(RangesOf(gate), std::back_inserter(ranges));
  if (layer.selection_bias != nullptr)
    ranges.push_back({layer.selection_bias, 0, layer.selection_bias->bytes});
  if (layer.shared_gate) AddSamples(*layer.shared_gate, ranges);
  for (const StoredExpert* expert : layer.AllExperts()) {
    for (const StoredMatrix& matrix : {expert->gate, expert->up, expert->down})
      AddSamples(matrix, ranges);
  }
  return ranges;
}

absl::StatusOr<Fingerprint> LayerFingerprint(const Layer& layer) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(
      EVP_MD_CTX_new(), EVP_MD_CTX_free);
  CHECK(hash != nullptr && EVP_DigestInit(hash.get(), EVP_sha256()) == 1);
  std::vector<std::byte> bytes;
  for (const TensorRange& range : IdentifyingRanges(layer)) {
    bytes.resize(range.bytes);
    RETURN_IF_ERROR(range.Read(bytes.data()));
    EVP_DigestUpdate(hash.get(), bytes.data(), bytes.size());
  }
  Digest digest;
  EVP_DigestFinal(hash.get(), digest.data(), nullptr);
  return Fingerprint{Hex(digest), HexDigest(Hex(digest) + Description(layer))};
}

std::string CheckpointId(std::span<const Fingerprint> layers) {
  std::string text;
  for (const Fingerprint& fingerprint : layers) text += fingerprint.layer;
  return HexDigest(text);
}

}  // namespace moegate
