#ifndef MOEGATE_KERNELS_TESTING_ACCESS_RULES_H_
#define MOEGATE_KERNELS_TESTING_ACCESS_RULES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "kernels/cuda/commands.h"

namespace moegate {

// A set of address ranges that do not overlap, unless they are equal.
class AddressRanges {
 public:
  void Add(const void* start, int64_t bytes);
  void Remove(const void* start);
  // Whether one range holds all of these bytes.
  bool Contains(const void* start, int64_t bytes) const;
  // Whether that is true of each range in `other`.
  bool Contains(const AddressRanges& other) const;

 private:
  std::map<const std::byte*, const std::byte*> ends_;
};

// The global memory that one launch of a fused kernel may touch. It is worked
// out from the launch's arguments alone, so it is much tighter than the
// allocations, which hold many arrays each.
class AccessRules {
 public:
  // Also fills the product's outputs with NaN, to expose any that is not
  // written.
  explicit AccessRules(const GroupedProduct& product);

  // Records a store. Returns false if it is outside the outputs, or if any of
  // its values has been stored before, which would be a race between blocks.
  bool Store(const void* start, int64_t bytes);

  const AddressRanges& weights() const { return weights_; }
  const AddressRanges& biases() const { return biases_; }
  const AddressRanges& inputs() const { return inputs_; }
  const AddressRanges& outputs() const { return outputs_; }

 private:
  AddressRanges weights_;  // codes and scales
  AddressRanges biases_;
  AddressRanges inputs_;
  AddressRanges outputs_;
  const uint16_t* first_output_;
  std::vector<bool> stored_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_ACCESS_RULES_H_
