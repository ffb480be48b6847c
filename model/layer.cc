#include "model/layer.h"

#include <algorithm>

#include "base/status.h"

namespace moegate {

int GateRule::Eligible(int experts) const {
  int least = experts / groups * top_groups;
  for (const std::vector<int32_t>& allowed : modalities)
    least = std::min(least, static_cast<int>(allowed.size()));
  return least;
}

std::vector<const StoredExpert*> Layer::AllExperts() const {
  std::vector<const StoredExpert*> all;
  all.reserve(experts.size() + 1);
  for (const StoredExpert& expert : experts) all.push_back(&expert);
  if (shared) all.push_back(&*shared);
  return all;
}

absl::StatusOr<ExpertSource> OpenExpert(const StoredExpert& expert) {
  ExpertSource source = {.shape = expert.shape};
  if (expert.shape.gated) {
    ASSIGN_OR_RETURN(source.gate, OpenMatrix(expert.gate));
  }
  ASSIGN_OR_RETURN(source.up, OpenMatrix(expert.up));
  ASSIGN_OR_RETURN(source.down, OpenMatrix(expert.down));
  return source;
}

}  // namespace moegate
