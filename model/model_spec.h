#ifndef MOEGATE_MODEL_MODEL_SPEC_H_
#define MOEGATE_MODEL_MODEL_SPEC_H_

// What a model's MoE layers compute, as plain data that does not depend on the
// model's family or on any file. The weights come from a TensorSource.
//
// These structs are part of a model's identity. Adding a field to one of them
// stops model/fingerprint.cc from compiling until the field is handled there.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "kernels/expert.h"

namespace moegate {

// How many tokens an expert accepts from one request, and which ones it keeps
// when there are too many. docs/routing.md has the formulas.
//
// The numeric values of the enums in this file enter `checkpoint_id`, so add
// new values at the end.
struct CapacityRule {
  enum class Size : uint8_t {
    kUnlimited,
    // `count` tokens.
    kCount,
    // ceil(factor * (token, expert) pairs / experts).
    kFactor,
    // NLLB's two formulas, in which `rows` includes padding tokens:
    // ceil(factor * rows), and 2 * ceil(rows / experts).
    kShareOfRows,
    kTwiceEvenShare,
  };
  enum class Priority : uint8_t {
    // The highest scores are kept.
    kScore,
    // The earliest tokens are kept.
    kPosition,
    // All first choices come before all second choices, and so on. Within a
    // rank, tokens are ordered by position, or by their best score.
    kRank,
    kRankThenBestScore,
  };

  Size size = Size::kUnlimited;
  int64_t count = 0;
  double factor = 0;
  // A lower bound on a capacity that is computed from `factor`.
  int64_t minimum = 0;
  // Whether capacity is counted for each sequence, and not the whole request.
  bool per_sequence = false;
  Priority priority = Priority::kScore;
};

// How a token's gate logits become its experts and their weights.
// docs/models.md has the formulas.
struct GateRule {
  enum class Score : uint8_t {
    kSoftmax,
    kSigmoid,
    // PhiMoE's SparseMixer: a softmax over only the experts whose logits are
    // close to the chosen expert's.
    kSparseMixer,
  };

  // How NLLB picks a token's second expert.
  enum class Second : uint8_t {
    kBest,
    // Sampled from the remaining experts in proportion to their scores.
    kSampled,
    // The second best, kept with a probability of twice its score.
    kKeptAtRandom,
  };

  // The number of a layer's `experts` that any token is sure to have to choose
  // from, once groups and modalities have restricted it.
  int Eligible(int experts) const;

  int top_k = 0;
  // Whether the chosen scores are divided by their sum, before they are
  // multiplied by `scale`.
  bool renormalize = false;
  Score score = Score::kSoftmax;
  float scale = 1;
  // The experts are divided into `groups` equal ranges of ids, and a token
  // chooses only within its best `top_groups`. A group's score is the sum of
  // the scores of its best `group_leaders` experts (1 or 2).
  int groups = 1;
  int top_groups = 1;
  int group_leaders = 1;
  // For kSparseMixer: logits within a relative distance of 2 * jitter count as
  // close.
  float jitter = 0;
  // Whether the layer's gate scores groups, and each group has its own gate for
  // its experts. A token then takes equally many experts from each chosen
  // group.
  bool hierarchical = false;
  // For each modality, the ids of the experts that its tokens may use, in
  // ascending order. Empty if the model has no modalities.
  std::vector<std::vector<int32_t>> modalities;

  Second second = Second::kBest;
  CapacityRule capacity;
  // Whether the weights that remain after capacity are divided by their sum.
  bool renormalize_survivors = false;
  // Renormalising divides by at least this much, which avoids dividing by zero.
  float min_weight_sum = std::numeric_limits<float>::min();
};

// The size and encoding of one gate's [rows, columns] weight matrix.
struct MatrixSpec {
  int64_t bytes() const { return rows * format.RowBytes(columns); }

  WeightFormat format;
  int64_t rows = 0;
  int64_t columns = 0;
};

struct ExpertSpec {
  ExpertShape shape;
  // For block-quantised weights, the number of rows that share each scale.
  int64_t rows_per_scale = 1;
};

// One MoE layer.
struct LayerSpec {
  // The routed experts by id, followed by the shared expert if there is one.
  std::vector<const ExpertSpec*> AllExperts() const;

  // The position among all the model's layers, dense ones included. A decoder's
  // layers are numbered after its encoder's.
  int index = 0;
  // What requests call the layer, such as "3" or "decoder.1".
  std::string name;

  GateRule rule;
  // [experts, hidden], or [groups, hidden] if the rule is hierarchical.
  MatrixSpec gate;
  // If the rule is hierarchical, [experts / groups, hidden] for each group.
  std::vector<MatrixSpec> group_gates;
  // Whether each expert has a bias that is added to its score when experts are
  // chosen, but not when their outputs are weighted.
  bool has_selection_bias = false;
  std::vector<ExpertSpec> experts;

  // An expert that every token goes through. Its id is experts.size().
  std::optional<ExpertSpec> shared;
  // [1, hidden]. The shared expert's weight is the sigmoid of this gate's
  // output, or 1 if there is no such gate.
  std::optional<MatrixSpec> shared_gate;
};

struct ModelSpec {
  int64_t hidden() const { return layers.front().gate.columns; }
  int experts_per_layer() const {
    return static_cast<int>(layers.front().experts.size());
  }
  // The average size of one routed expert id's weights, summed over the layers.
  int64_t BytesPerExpertId() const;
  // The size of the shared experts' weights, summed over the layers.
  int64_t SharedBytes() const;

  // The family's name, as config.json spells it. It is only for display.
  std::string model_type;
  // The MoE layers in the model's order. There is at least one, and all have
  // the same hidden size and number of experts.
  std::vector<LayerSpec> layers;
};

}  // namespace moegate

#endif  // MOEGATE_MODEL_MODEL_SPEC_H_
