#include "launcher/gpu_verdict.h"

#include <tuple>

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace moegate {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;

// Returns references to all the fields. Adding a field to either struct stops
// this from compiling, so that the probe cannot check a different expert.
auto FieldsOf(ExpertShape& shape) {
  auto& [formats, hidden, width, gated, activation, limit, weighs_input,
         reorders_input] = shape;
  const auto fields_of = [](WeightFormat& format) {
    auto& [code, scale, group, zero_points, row_scale] = format;
    return std::tie(code, scale, group, zero_points, row_scale);
  };
  auto& [up, down] = formats;
  return std::tuple_cat(fields_of(up), fields_of(down),
                        std::tie(hidden, width, gated, activation, limit,
                                 weighs_input, reorders_input));
}

}  // namespace

absl::StatusOr<GpuVerdict> GpuVerdict::Parse(std::string_view text) try {
  const Json json = Json::parse(text);
  if (json.at("format") != kFormatVersion)
    return InvalidArgument("a GPU verdict has an unknown format");
  GpuVerdict verdict;
  json.at("failures").get_to(verdict.failures);
  for (const auto& [method, seconds] : json.at("seconds").items()) {
    MethodResult& result = verdict.times[method];
    for (const DType request : kDTypes) {
      if (seconds.contains(Name(request)))
        seconds.at(Name(request)).get_to(result[request]);
    }
  }
  return verdict;
} catch (const Json::exception& error) {
  return InvalidArgument("a GPU verdict is malformed: ", error.what());
}

std::string GpuVerdict::ToJson() const {
  Json seconds = Json::object();
  for (const auto& [method, result] : times) {
    seconds[method] = Json::object();
    for (const auto& [request, each] : result)
      seconds[method][Name(request)] = each;
  }
  return Json{
      {"format", kFormatVersion}, {"seconds", seconds}, {"failures", failures}}
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool GpuVerdict::Covers(int method) const {
  return times.contains(MethodName(method)) ||
         failures.contains(MethodName(method));
}

std::string ToJson(const ModelProfile& model) {
  Json shapes = Json::array();
  for (ExpertShape shape : model.shapes) shapes.push_back(FieldsOf(shape));
  return Json{
      {"shapes", shapes}, {"experts", model.experts}, {"top_k", model.top_k}}
      .dump();
}

absl::StatusOr<ModelProfile> ParseModelProfile(std::string_view text) try {
  const Json json = Json::parse(text);
  ModelProfile model = {{}, json.at("experts"), json.at("top_k")};
  for (const Json& values : json.at("shapes")) {
    size_t index = 0;
    std::apply([&](auto&... field) { (values.at(index++).get_to(field), ...); },
               FieldsOf(model.shapes.emplace_back()));
  }
  if (model.shapes.empty()) return InvalidArgument("a profile has no shapes");
  return model;
} catch (const Json::exception& error) {
  return InvalidArgument("a profile is malformed: ", error.what());
}

}  // namespace moegate
