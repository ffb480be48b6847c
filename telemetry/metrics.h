#ifndef MOEGATE_TELEMETRY_METRICS_H_
#define MOEGATE_TELEMETRY_METRICS_H_

// The Prometheus endpoint, and the kinds of metric that both servers have.

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "base/clock.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace moegate {

// A registry that also collects metrics from objects that store their own.
// Thread-safe.
class MetricsRegistry final : public prometheus::Registry {
 public:
  // Adds the metrics of `source` to every scrape, for as long as it exists.
  // They get these further `labels`, by which sources of one kind must differ.
  void Include(std::weak_ptr<const prometheus::Collectable> source,
               prometheus::Labels labels = {});

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  struct Source {
    std::weak_ptr<const prometheus::Collectable> metrics;
    prometheus::Labels labels;
  };

  mutable absl::Mutex sources_mutex_;
  std::vector<Source> sources_ ABSL_GUARDED_BY(sources_mutex_);
};

// Serves a registry at /metrics until it is destroyed.
class MetricsEndpoint {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(
      const Address& address,
      const std::shared_ptr<prometheus::Registry>& registry);

  explicit MetricsEndpoint(const Address& address);

  // The URL has the port that was bound, even if port 0 was requested.
  std::string url() const {
    return "http://" + address_.ToString() + "/metrics";
  }

 private:
  Address address_;
  prometheus::Exposer exposer_;
};

// The counter `prefix`_requests_total{status}. Every status is exported from
// the start, so that Prometheus sees the first error as an increase.
class OutcomeCounter {
 public:
  OutcomeCounter(prometheus::Registry& registry, const std::string& prefix);

  void Record(absl::StatusCode code) const;

 private:
  std::vector<prometheus::Counter*> by_code_;
};

// Times one stage of a request, in the histogram `prefix`_stage_seconds{stage}.
class StageTimer {
 public:
  StageTimer(prometheus::Registry& registry, const std::string& prefix,
             const std::string& stage, const Clock& clock);

  // Records the time from `start` until now, and returns now.
  absl::Time RecordSince(absl::Time start) const;

 private:
  const Clock& clock_;
  prometheus::Histogram& seconds_;
};

prometheus::Gauge& AddGauge(prometheus::Registry& registry,
                            const std::string& name, const std::string& help,
                            const prometheus::Labels& labels = {});

prometheus::Counter& AddCounter(prometheus::Registry& registry,
                                const std::string& name,
                                const std::string& help,
                                const prometheus::Labels& labels = {});

// A histogram for sizes, such as rows in a batch, with a bucket for each power
// of four.
prometheus::Histogram& AddSizeHistogram(prometheus::Registry& registry,
                                        const std::string& name,
                                        const std::string& help);

}  // namespace moegate

#endif  // MOEGATE_TELEMETRY_METRICS_H_
