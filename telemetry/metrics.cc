#include "telemetry/metrics.h"

#include <algorithm>
#include <exception>

#include "absl/strings/str_cat.h"

namespace moegate {

void MetricsRegistry::Include(
    std::weak_ptr<const prometheus::Collectable> source,
    prometheus::Labels labels) {
  const absl::MutexLock lock(sources_mutex_);
  sources_.push_back({std::move(source), std::move(labels)});
}

std::vector<prometheus::MetricFamily> MetricsRegistry::Collect() const {
  std::vector<prometheus::MetricFamily> families = Registry::Collect();
  const absl::ReaderMutexLock lock(sources_mutex_);
  for (const Source& source : sources_) {
    const auto metrics = source.metrics.lock();
    if (metrics == nullptr) continue;
    for (prometheus::MetricFamily& family : metrics->Collect()) {
      for (prometheus::ClientMetric& metric : family.metric) {
        for (const auto& [name, value] : source.labels)
          metric.label.push_back({name, value});
      }
      const auto same = std::ranges::find(families, family.name,
                                          &prometheus::MetricFamily::name);
      if (same == families.end()) {
        families.push_back(std::move(family));
      } else {
        std::ranges::move(family.metric, std::back_inserter(same->metric));
      }
    }
  }
  return families;
}

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(
    const Address& address,
    const std::shared_ptr<prometheus::Registry>& registry) {
  try {
    auto endpoint = std::make_unique<MetricsEndpoint>(address);
    endpoint->exposer_.RegisterCollectable(registry);
    return endpoint;
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrCat(
        "cannot serve metrics on ", address.ToString(), ": ", error.what()));
  }
}

MetricsEndpoint::MetricsEndpoint(const Address& address)
    : address_(address), exposer_(address.ToString()) {
  address_.port = exposer_.GetListeningPorts().front();
}

OutcomeCounter::OutcomeCounter(prometheus::Registry& registry,
                               const std::string& prefix) {
  auto& family = prometheus::BuildCounter()
                     .Name(prefix + "_requests_total")
                     .Help("Requests, by how they ended.")
                     .Register(registry);
  for (int code = 0;
       code <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++code) {
    by_code_.push_back(&family.Add(
        {{"status",
          absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}}));
  }
}

void OutcomeCounter::Record(absl::StatusCode code) const {
  by_code_[static_cast<int>(code)]->Increment();
}

StageTimer::StageTimer(prometheus::Registry& registry,
                       const std::string& prefix, const std::string& stage,
                       const Clock& clock)
    : clock_(clock),
      seconds_(prometheus::BuildHistogram()
                   .Name(prefix + "_stage_seconds")
                   .Help("Time spent in each stage.")
                   .Register(registry)
                   .Add({{"stage", stage}},
                        prometheus::Histogram::BucketBoundaries{
                            25e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01,
                            0.025, 0.05, 0.1, 0.25, 1, 5, 30})) {}

absl::Time StageTimer::RecordSince(absl::Time start) const {
  const absl::Time now = clock_.Now();
  seconds_.Observe(absl::ToDoubleSeconds(now - start));
  return now;
}

prometheus::Gauge& AddGauge(prometheus::Registry& registry,
                            const std::string& name, const std::string& help,
                            const prometheus::Labels& labels) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(
      labels);
}

prometheus::Histogram& AddSizeHistogram(prometheus::Registry& registry,
                                        const std::string& name,
                                        const std::string& help) {
  return prometheus::BuildHistogram()
      .Name(name)
      .Help(help)
      .Register(registry)
      .Add({}, prometheus::Histogram::BucketBoundaries{1, 4, 16, 64, 256, 1024,
                                                       4096, 16384, 65536});
}

prometheus::Counter& AddCounter(prometheus::Registry& registry,
                                const std::string& name,
                                const std::string& help,
                                const prometheus::Labels& labels) {
  return prometheus::BuildCounter()
      .Name(name)
      .Help(help)
      .Register(registry)
      .Add(labels);
}

}  // namespace moegate
