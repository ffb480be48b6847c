#include "tests/fuzz/targets.h"

#include <fstream>
#include <map>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/expand.h"
#include "kernels/synthetic.h"
#include "model/families/families.h"
#include "model/families/quantization.h"
#include "model/fingerprint.h"
#include "model/storage/containers.h"
#include "model/storage/expanded_size.h"
#include "model/storage/folder.h"
#include "model/storage/layer_finder.h"
#include "model/storage/matrix_reader.h"
#include "model/storage/safetensors_source.h"
#include "model/storage/unread_tensors.h"
#include "router/pool/link_estimate.h"
#include "router/reply.h"
#include "rpc/stream/framing.h"
#include "telemetry/request_log.h"

namespace moegate {
namespace {

constexpr int kExperts = 4;
constexpr int64_t kSize = 2;  // hidden and width

// The config.json keys for each kind of gate. All use the tensors that
// WriteTensors writes.
constexpr std::array kGates = {
    R"("model_type": "moegate", "num_experts": 4)",
    R"("model_type": "moegate", "num_experts": 4, "modality_experts": [[0], [1, 2]], "common_experts": [3])",
    R"("model_type": "moegate", "num_experts": 4, "moe_layers": [1], "num_groups": 2, "num_groups_per_tok": 2)",
    R"("model_type": "deepseek_v3", "n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0)",
    R"("model_type": "phimoe", "num_local_experts": 4, "norm_topk_prob": false)",
    R"("model_type": "nllb-moe", "num_experts": 4, "num_hidden_layers": 1, "second_expert_policy": "sampling", "moe_eval_capacity_token_fraction": 0.3, "batch_prioritized_routing": true)"};
constexpr std::string_view kCommonKeys =
    R"({"format_version": 1, "num_hidden_layers": 2, "hidden_size": 2, "intermediate_size": 2, "moe_intermediate_size": 2,
        "num_experts_per_tok": 2, "hidden_act": "relu", "norm_topk_prob": true, "moe_layers": [0], "d_model": 2,
        "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 2, "decoder_ffn_dim": 2, "encoder_sparse_step": 1, )";

void Write(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

void WriteTensors(const std::filesystem::path& folder) {
  std::vector<TensorToWrite> tensors;
  const auto add = [&](const std::string& name,
                       const std::vector<int64_t>& shape) {
    const std::vector<std::byte> values = RandomValues(
        DType::kF32, CheckedProduct(shape).value_or(0), 1, tensors.size());
    tensors.push_back(
        {name,
         "F32",
         shape,
         {reinterpret_cast<const char*>(values.data()), values.size()}});
  };
  const auto add_experts = [&](const std::string& start,
                               const std::vector<std::string>& modules) {
    for (int expert = 0; expert < kExperts; ++expert) {
      for (const std::string& module : modules) {
        add(absl::StrCat(start, expert, ".", module, ".weight"),
            {kSize, kSize});
        add(absl::StrCat(start, expert, ".", module, ".bias"), {kSize});
      }
    }
  };
  for (const int layer : {0, 1}) {
    const std::string start = absl::StrCat("layers.", layer, ".");
    add(start + "gate.weight", {layer == 0 ? kExperts : 2, kSize});
    for (const char* name :
         {"group_gates.0", "group_gates.1", "mlp.shared_experts.gate_proj",
          "mlp.shared_experts.up_proj", "mlp.shared_experts.down_proj"})
      add(start + name + ".weight", {kSize, kSize});
    for (const char* name : {"mlp.gate", "mlp.router", "block_sparse_moe.gate",
                             "feed_forward.router"})
      add(start + name + ".weight", {kExperts, kSize});
    add(start + "mlp.gate.e_score_correction_bias", {kExperts});
    add(start + "feed_forward.experts.gate_up_proj",
        {kExperts, kSize, 2 * kSize});
    add(start + "feed_forward.experts.down_proj", {kExperts, kSize, kSize});
    add_experts(start + "experts.", {"w1", "w2"});
    add_experts(start + "block_sparse_moe.experts.", {"w1", "w2", "w3"});
    add_experts(start + "mlp.experts.", {"gate_proj", "up_proj", "down_proj"});
  }
  add("encoder.layers.0.ffn.router.classifier.weight", {kExperts, kSize});
  add_experts("encoder.layers.0.ffn.experts.expert_", {"fc1", "fc2"});
  CHECK_OK(WriteSafetensors(folder / "model.safetensors", tensors));
}

// Builds a reply as if three services each held every third expert, and sent
// each row back unchanged.
absl::Status Answer(const RoutedBatch& routed, ReplyForm form) {
  const Assignments all = Assignments::Of(routed.routing, routed.shared);
  std::vector<Share> shares;
  for (int expert = 0; expert <= kExperts; ++expert)
    shares.push_back({expert, expert % 3, std::ssize(all.experts)});
  std::vector<Part> parts = SplitByService(all, shares, kExperts, 5, 64);
  for (Part& part : parts) {
    v1::PartialSums sums;
    *sums.mutable_rows() = MakeWork("", part.assignments, routed.tokens).rows();
    CHECK_OK(AcceptSums(sums, routed.tokens, part));
  }
  return MakeReply(routed, std::move(parts), form).status();
}

}  // namespace

FuzzTargets::FuzzTargets(const std::filesystem::path& folder)
    : folder_(folder) {
  std::filesystem::create_directory(folder / "files");
  WriteTensors(folder);
  tensors_ = std::make_shared<TensorMap>(
      *OpenWeights(folder / "model.safetensors", IndexRule::kWholeShards));
  // Checkpoint::Open would refuse these blocks, which hold the tensors of
  // several families.
  for (const char* keys : kGates) {
    std::map<std::string, std::string> settings;
    const auto stacks = ParseModelConfig(
        *JsonObject::Parse(absl::StrCat(kCommonKeys, keys, "}")), settings);
    CHECK_OK(stacks.status());
    const StackConfig& config = stacks->front();
    LayerSpec& layer =
        layers_.emplace_back(MakeLayerSpec(config, config.moe_layers.front()));
    const auto stored = FindLayer(config, *tensors_, layer);
    CHECK_OK(stored.status());
    const SafetensorsSource source(tensors_, {{layer.index, *stored}});
    gates_.push_back(*Gate::Load(layer, source, arena_, pool_));
  }
}

absl::Status FuzzTargets::Run(std::string_view target, std::string_view input) {
  const std::map<std::string_view,
                 absl::Status (FuzzTargets::*)(std::string_view)>
      targets = {{"files", &FuzzTargets::Files},
                 {"config", &FuzzTargets::Config},
                 {"quantized", &FuzzTargets::Quantized},
                 {"request", &FuzzTargets::Request},
                 {"reply", &FuzzTargets::Reply}};
  return (this->*targets.at(target))(input);
}

absl::Status FuzzTargets::Files(std::string_view input) {
  const std::filesystem::path folder = folder_ / "files";
  std::filesystem::remove(folder / "model.safetensors");
  if (input.starts_with('{')) {
    const std::pair<std::string_view, std::string_view> files =
        absl::StrSplit(input, absl::MaxSplits('\0', 1));
    Write(folder / "model.safetensors.index.json", files.first);
    Write(folder / "a", files.second);
  } else {
    Write(folder / "model.safetensors", input);
  }
  ASSIGN_OR_RETURN(const std::filesystem::path file, FindWeightsFile(folder));
  OpenWeights(file, IndexRule::kListedTensors).IgnoreError();
  ASSIGN_OR_RETURN(const TensorMap tensors,
                   OpenWeights(file, IndexRule::kWholeShards));
  for (const auto& [name, tensor] : tensors) {
    CHECK(tensor.file->path().starts_with(folder.string()));
    CHECK_OK(tensor.file->ReadText(tensor.offset, tensor.bytes).status());
    ReadFloats({&tensor, 0, tensor.bytes}).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status FuzzTargets::Config(std::string_view input) {
  ASSIGN_OR_RETURN(const JsonObject json, JsonObject::Parse(input));
  std::map<std::string, std::string> settings;
  ASSIGN_OR_RETURN(const std::vector<StackConfig> stacks,
                   ParseModelConfig(json, settings));
  const StackConfig& config = stacks.back();
  LayerSpec layer = MakeLayerSpec(config, config.moe_layers.front());
  ASSIGN_OR_RETURN(const StoredLayer stored,
                   FindLayer(config, *tensors_, layer));
  // Most blocks here hold other families' tensors too.
  CheckNoUnreadTensors(config, *tensors_, layer, stored).IgnoreError();
  const SafetensorsSource source(tensors_, {{layer.index, stored}});
  ASSIGN_OR_RETURN(const std::string digest, source.DigestWeights(layer));
  CHECK_NE(LayerFingerprint(layer, digest).layer, digest);
  RETURN_IF_ERROR(
      source.OpenExpert(layer, static_cast<int>(stored.experts.size()) - 1)
          .status());
  ASSIGN_OR_RETURN(const Gate gate, Gate::Load(layer, source, arena_, pool_));
  v1::ForwardRequest request;
  *request.mutable_hidden_states() =
      MakeTensor(v1::DATA_TYPE_F32, std::array<int64_t, 2>{5, kSize},
                 absl::Cord(std::string(5 * kSize * 4, '?')));
  if (!layer.rule.modalities.empty())
    *request.mutable_modality() =
        MakeTensor(v1::DATA_TYPE_U8, std::array<int64_t, 1>{5},
                   absl::Cord(std::string(5, '\0')));
  ASSIGN_OR_RETURN(RoutedBatch routed, gate.Read(request, {}, 1000));
  return gate.Route(routed, [] { return std::vector<float>(); }, pool_);
}

absl::Status FuzzTargets::Quantized(std::string_view input) {
  constexpr int64_t kSide = 16;
  const std::pair<std::string_view, std::string_view> files =
      absl::StrSplit(input, absl::MaxSplits('\0', 1));
  ASSIGN_OR_RETURN(const JsonObject json, JsonObject::Parse(files.first));
  ASSIGN_OR_RETURN(const Quantization quantization, ParseQuantization(json));
  Write(folder_ / "quantized", files.second);
  ASSIGN_OR_RETURN(const TensorMap tensors,
                   OpenSafetensors(folder_ / "quantized"));
  for (const auto& [name, tensor] : tensors)
    CHECK_LE(ExpandedBytes(tensors, tensor), 4 * tensor.bytes);

  const auto find = [&](const char* name) {
    return FindMatrix(quantization, {tensors, ""},
                      {.name = name, .rows = kSide, .columns = kSide});
  };
  StoredLayer layer = {.experts = {{}}};
  StoredExpert& expert = layer.experts.front();
  ASSIGN_OR_RETURN(expert.gate, find("gate.weight"));
  ASSIGN_OR_RETURN(expert.up, find("up.weight"));
  ASSIGN_OR_RETURN(expert.down, find("down.weight"));
  for (const TensorRange& range : IdentifyingRanges(layer))
    CHECK_LE(range.offset + range.bytes, range.tensor->bytes);
  ExpertShape shape = {.hidden = kSide, .width = kSide, .gated = true};
  RETURN_IF_ERROR(SetEncoding(expert, shape));
  ASSIGN_OR_RETURN(const ExpertSource source,
                   OpenExpertMatrices(expert, shape));
  CHECK(source.gate.format == shape.formats.up &&
        source.up.format == shape.formats.up &&
        source.down.format == shape.formats.down);
  CHECK(source.gate.input_order == source.up.input_order &&
        source.down.input_order.empty());
  CHECK_NE(shape.reorders_input, source.up.input_order.empty());
  std::vector<std::byte> values(kSide * kSide * sizeof(float));
  for (const MatrixSource& matrix : {source.gate, source.up, source.down}) {
    const MatrixSource expanded = ExpandToF32(matrix);
    RETURN_IF_ERROR(expanded.read(3, kSide - 3, values.data()));
    RETURN_IF_ERROR(expanded.read(0, 3, values.data()));
  }
  return absl::OkStatus();
}

absl::Status FuzzTargets::Request(std::string_view input) {
  v1::ForwardRequest request;
  if (!request.ParseFromString(input)) return InvalidArgument("not a message");
  RETURN_IF_ERROR(CheckRequestId(request.request_id()));
  const Gate& gate =
      gates_[request.layer().empty()
                 ? 0
                 : static_cast<uint8_t>(request.layer().front() - '0') %
                       gates_.size()];
  ASSIGN_OR_RETURN(RoutedBatch routed, gate.Read(request, {}, 1 << 16));
  RETURN_IF_ERROR(gate.Route(
      routed, [] { return std::vector<float>{0, INFINITY, 1, 0.5}; }, pool_));
  return Answer(routed, ReplyForm::Of(request));
}

absl::Status FuzzTargets::Reply(std::string_view input) {
  const TokenBatch batch = {
      .hidden = kSize, .token_shape = {2}, .unmasked = {true, true}};
  const std::vector<int64_t> rows = {1, 900};
  const std::vector<std::vector<int>> holders = {{0, 1}, {0, 1}};
  const absl::Time now = absl::UnixEpoch();
  Assembly<v1::PartialSums> assembly;
  LinkEstimate estimate;
  do {
    v1::ComputeResponse response;
    const std::string_view bytes =
        input.empty() ? input
                      : input.substr(1, static_cast<uint8_t>(input.front()));
    if (input.empty() || !response.ParseFromString(bytes))
      return InvalidArgument("not a message");
    input.remove_prefix(1 + bytes.size());
    estimate.OnReport(response.load());
    estimate.OnAnswered({.wire_bytes = 32, .sent_at = now},
                        response.message().service_seconds(), now);
    CHECK(estimate.Busyness() >= 0 && estimate.Busyness() <= 1);
    // Whatever services say of themselves, every row goes to exactly one.
    const std::array states = {estimate.State(true, now, 0, 0.5),
                               estimate.State(false, now, 0, 0.5)};
    int64_t placed = 0;
    for (const Share& share :
         ChooseReplicas({rows, holders, {1e6, 1e6}, 900, 32}, states, 0).shares)
      placed += share.rows;
    CHECK_EQ(placed, 901);
    RETURN_IF_ERROR(assembly.Add(response));
  } while (assembly.missing_bytes() > 0);
  Part part = {.assignments = {.tokens = {0, 1}}};
  RETURN_IF_ERROR(AcceptSums(assembly.Take(), batch, part));
  RETURN_IF_ERROR(SumParts({part}, batch).status());
  return SumParts({part, part}, batch).status();
}

}  // namespace moegate
