#ifndef MOEGATE_KERNELS_EXPERT_GROUPS_H_
#define MOEGATE_KERNELS_EXPERT_GROUPS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/slot.h"

namespace moegate {

// The rows that one expert computes in one pass over its weights.
struct ExpertGroup {
  const ResidentExpert* expert;
  int64_t first_slot;
  int64_t size;
  // Its index in Batch::experts.
  int32_t id;
};

// A batch turned from "the experts of each row" to "the rows of each expert".
// Its memory is reused from batch to batch.
class ExpertGroups {
 public:
  // An expert with more than `max_group_size` rows gets several groups.
  void Assign(const Batch& batch, int64_t max_group_size);

  // In ascending order of expert. Their slots are consecutive in slots().
  std::span<const ExpertGroup> groups() const { return groups_; }
  // Within a group, rows ascend and none repeats.
  std::span<const Slot> slots() const { return slots_; }

 private:
  std::vector<int64_t> cursors_;
  std::vector<ExpertGroup> groups_;
  std::vector<Slot> slots_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_EXPERT_GROUPS_H_
