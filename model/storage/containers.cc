#include "model/storage/containers.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "base/text.h"
#include "model/storage/packed_integers.h"

namespace moegate {
namespace {

TensorShape Stacked(const MatrixRequest& request, const TensorShape& each) {
  TensorShape shape = request.stack;
  shape.insert(shape.end(), each.begin(), each.end());
  return shape;
}

StoredMatrix Sized(const MatrixRequest& request) {
  return {.rows = request.rows,
          .columns = request.columns,
          .stored_rows = request.rows};
}

// The number of 32-bit words that hold `count` codes.
int64_t Words(int64_t count, Code code) {
  return CeilDiv(count * WeightFormat{code}.code_bits(), 32);
}

// The scale type of FP8 codes. Wide groups get f32, which costs them little
// memory and is the fastest on a GPU.
absl::StatusOr<Scale> Fp8Scale(const StoredTensor& scales, int32_t group) {
  if (!HoldsExponents(scales)) RETURN_IF_ERROR(FloatType(scales).status());
  return group >= 64 ? Scale::kF32 : ScaleType(scales);
}

// gpt-oss's `_blocks` and `_scales`.
absl::StatusOr<StoredMatrix> FindMxfp4(const TensorLookup& block,
                                       const MatrixRequest& request) {
  StoredMatrix matrix = Sized(request);
  matrix.format = WeightFormat::Mxfp4();
  if (request.columns % matrix.format.group != 0) {
    return InvalidArgument("MXFP4 needs a multiple of 32 columns, but \"",
                           block.prefix(), request.name, "\" has ",
                           request.columns);
  }
  const int64_t groups = matrix.format.Groups(request.columns);
  ASSIGN_OR_RETURN(
      matrix.weights,
      block.Require(request.name + "_blocks",
                    Stacked(request, {request.rows, groups, 16}), {"U8"}));
  ASSIGN_OR_RETURN(
      matrix.scales,
      block.Require(request.name + "_scales",
                    Stacked(request, {request.rows, groups}), {"U8"}));
  return matrix;
}

// Plain weights, or FP8 with transformers' `_scale_inv`, which multiplies.
absl::StatusOr<StoredMatrix> FindUnpacked(const Quantization& quantization,
                                          const TensorLookup& block,
                                          const MatrixRequest& request) {
  const auto& [name, stack, rows, columns, transposed] = request;
  StoredMatrix matrix = Sized(request);
  ASSIGN_OR_RETURN(
      matrix.weights,
      block.Require(name, transposed ? Stacked(request, {columns, rows})
                                     : Stacked(request, {rows, columns})));
  const bool block_fp8 = quantization.container == Container::kBlockFp8;
  if ((block_fp8 || quantization.container == Container::kMxfp8) &&
      matrix.weights->dtype == "F8_E4M3" && !transposed) {
    const WeightScheme& scheme = quantization.schemes.front();
    matrix.format = WeightFormat::Fp8(scheme.group);
    matrix.rows_per_scale = scheme.rows_per_scale;
    ASSIGN_OR_RETURN(
        matrix.scales,
        block.Require(name + "_scale_inv",
                      Stacked(request, {CeilDiv(rows, scheme.rows_per_scale),
                                        matrix.format.Groups(columns)})));
    ASSIGN_OR_RETURN(const Scale scale, Fp8Scale(*matrix.scales, scheme.group));
    // The `checkpoint_id` of block FP8 depends on its scales being f32.
    if (!block_fp8) matrix.format.scale = scale;
    return matrix;
  }
  if (const StoredTensor* scales = block.Find(name + "_scale_inv")) {
    return InvalidArgument(
        "tensor ", Quote(scales->name), " scales weights of ",
        matrix.weights->dtype,
        ", which config.json does not describe as block FP8");
  }
  ASSIGN_OR_RETURN(const DType dtype, FloatType(*matrix.weights));
  matrix.format = WeightFormat::Plain(dtype);
  matrix.transposed = transposed;
  return matrix;
}

// Returns the codes of a Linear module of compressed-tensors, ModelOpt, AWQ or
// GPTQ, or null if it is not quantised in that way.
const StoredTensor* FindCodes(Container container, const TensorLookup& module) {
  if (PacksOutputsLast(container)) return module.Find("qweight");
  if (container != Container::kCompressedTensors &&
      container != Container::kModelOpt)
    return nullptr;
  if (const StoredTensor* packed = module.Find("weight_packed");
      packed != nullptr && container == Container::kCompressedTensors)
    return packed;
  const StoredTensor* weight = module.Find("weight");
  return weight != nullptr && !FloatType(*weight).ok() ? weight : nullptr;
}

// Works out which scheme a module with such codes has, and finds its tensors.
class QuantizedModule {
 public:
  QuantizedModule(const Quantization& quantization, TensorLookup module,
                  const MatrixRequest& request, const StoredTensor& codes)
      : module_(std::move(module)),
        schemes_(quantization.schemes),
        matrix_(Sized(request)) {
    matrix_.container = quantization.container;
    matrix_.weights = &codes;
  }

  absl::StatusOr<StoredMatrix> Find() && {
    const StoredTensor& codes = *matrix_.weights;
    std::erase_if(schemes_, [&](const WeightScheme& scheme) {
      return !Holds(codes.dtype, scheme.code);
    });
    if (schemes_.empty()) {
      return InvalidArgument("tensor ", Quote(codes.name), " is ", codes.dtype,
                             ", which suits no scheme in config.json");
    }
    RETURN_IF_ERROR(KeepSchemes(&QuantizedModule::CheckCodes));
    ASSIGN_OR_RETURN(matrix_.scales,
                     module_.Require(by_output() ? "scales" : "weight_scale"));
    RETURN_IF_ERROR(KeepSchemes(&QuantizedModule::CheckScales));
    RETURN_IF_ERROR(KeepSchemes(&QuantizedModule::CheckNothingIsMissing));
    RETURN_IF_ERROR(CheckOneLayout());
    RETURN_IF_ERROR(CheckRecordedShape());

    const WeightScheme& scheme = schemes_.front();
    // Narrow integers that are not packed take a byte each.
    matrix_.format = {.code = codes.dtype == "I8" ? Code::kInt8 : scheme.code,
                      .group = scheme.group};
    matrix_.rows_per_scale = scheme.rows_per_scale;
    if (scheme.code == Code::kFp8) {
      ASSIGN_OR_RETURN(matrix_.format.scale,
                       Fp8Scale(*matrix_.scales, scheme.group));
    } else {
      RETURN_IF_ERROR(scheme.code == Code::kFp4 ? CompleteFp4()
                                                : CompleteIntegers());
    }
    return std::move(matrix_);
  }

 private:
  using Check = absl::Status (QuantizedModule::*)(const WeightScheme&) const;

  static bool Holds(std::string_view dtype, Code code) {
    if (code == Code::kFp8) return dtype == "F8_E4M3";
    if (code == Code::kFp4) return dtype == "U8";
    return dtype == "I32" || dtype == "I8";
  }

  bool by_output() const { return PacksOutputsLast(matrix_.container); }
  std::string_view zero_points_name() const {
    return by_output() ? "qzeros" : "weight_zero_point";
  }
  std::string_view group_index_name() const {
    return by_output() ? "g_idx" : "weight_g_idx";
  }

  // Keeps the schemes that pass. If none does, it returns the first's error.
  absl::Status KeepSchemes(Check check) {
    absl::Status failure;
    std::erase_if(schemes_, [&](const WeightScheme& scheme) {
      const absl::Status status = (this->*check)(scheme);
      failure.Update(status);
      return !status.ok();
    });
    return schemes_.empty() ? failure : absl::OkStatus();
  }

  absl::Status CheckCodes(const WeightScheme& scheme) const {
    const StoredTensor& codes = *matrix_.weights;
    const int64_t rows = matrix_.rows;
    const int64_t columns = matrix_.columns;
    if (by_output()) {
      RETURN_IF_ERROR(CheckDtype(codes, {"I32"}));
      return CheckShape(codes,
                        matrix_.container == Container::kAwq
                            ? TensorShape{columns, Words(rows, scheme.code)}
                            : TensorShape{Words(columns, scheme.code), rows});
    }
    if (codes.dtype == "I32")
      return CheckShape(codes, {rows, Words(columns, scheme.code)});
    return CheckShape(codes,
                      {rows, CeilDiv(columns, codes.dtype == "U8" ? 2 : 1)});
  }

  absl::Status CheckScales(const WeightScheme& scheme) const {
    const int64_t rows = CeilDiv(matrix_.rows, scheme.rows_per_scale);
    const int64_t groups = CeilDiv(matrix_.columns, scheme.group);
    if (by_output()) return CheckShape(*matrix_.scales, {groups, rows});
    return rows * groups == 1 ? CheckScalar(*matrix_.scales)
                              : CheckShape(*matrix_.scales, {rows, groups});
  }

  absl::Status CheckNothingIsMissing(const WeightScheme& scheme) const {
    if (!scheme.symmetric || by_output())
      RETURN_IF_ERROR(module_.Require(zero_points_name()).status());
    if (!scheme.activation_order) return absl::OkStatus();
    return module_.Require(group_index_name()).status();
  }

  // Two group sizes can give the same number of groups.
  absl::Status CheckOneLayout() const {
    const auto layout = [&](const WeightScheme& scheme) {
      return std::tuple(
          matrix_.weights->dtype == "I8" ? Code::kInt8 : scheme.code,
          std::min(scheme.rows_per_scale, matrix_.rows),
          std::min<int64_t>(scheme.group, matrix_.columns));
    };
    for (const WeightScheme& scheme : schemes_) {
      if (layout(scheme) == layout(schemes_.front())) continue;
      return absl::UnimplementedError(
          absl::StrCat("tensor ", Quote(matrix_.scales->name),
                       " fits more than one scheme in config.json"));
    }
    return absl::OkStatus();
  }

  // compressed-tensors records the shape that packed codes stand for.
  absl::Status CheckRecordedShape() {
    const StoredTensor* recorded = module_.Find("weight_shape");
    if (recorded == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(CheckShape(*recorded, {2}));
    ASSIGN_OR_RETURN(const TensorShape shape, ReadIntegers(*recorded));
    const TensorShape expected = {matrix_.rows, matrix_.columns};
    if (shape != expected) {
      return InvalidArgument("tensor ", Quote(recorded->name), " holds ",
                             FormatShape(shape), " but config.json implies ",
                             FormatShape(expected));
    }
    matrix_.unused.push_back(recorded);
    return absl::OkStatus();
  }

  // A lone value may have any number of dimensions.
  static absl::Status CheckScalar(const StoredTensor& tensor) {
    return CheckedProduct(tensor.shape) == 1 ? absl::OkStatus()
                                             : CheckShape(tensor, {1});
  }

  absl::Status CompleteFp4() {
    if (matrix_.format.group == WeightFormat::Mxfp4().group) {
      matrix_.format = WeightFormat::Mxfp4();
      return CheckDtype(*matrix_.scales, {"U8", "F8_E8M0"});
    }
    matrix_.format = WeightFormat::Nvfp4();
    RETURN_IF_ERROR(CheckDtype(*matrix_.scales, {"F8_E4M3"}));
    ASSIGN_OR_RETURN(matrix_.global_scale,
                     module_.Require(matrix_.container == Container::kModelOpt
                                         ? "weight_scale_2"
                                         : "weight_global_scale"));
    RETURN_IF_ERROR(CheckScalar(*matrix_.global_scale));
    return FloatType(*matrix_.global_scale).status();
  }

  absl::Status CheckZeroPoints(const StoredTensor& zero_points) const {
    const int64_t words = Words(matrix_.rows, matrix_.format.code);
    const int64_t groups = matrix_.format.Groups(matrix_.columns);
    const bool may_pack =
        matrix_.weights->dtype == "I32" && matrix_.rows_per_scale == 1;
    if (!by_output() && (zero_points.dtype == "I8" || !may_pack)) {
      RETURN_IF_ERROR(CheckDtype(zero_points, {"I8"}));
      return CheckShape(zero_points, matrix_.scales->shape);
    }
    RETURN_IF_ERROR(CheckDtype(zero_points, {"I32"}));
    return CheckShape(zero_points, by_output() ? TensorShape{groups, words}
                                               : TensorShape{words, groups});
  }

  absl::Status CompleteIntegers() {
    WeightFormat& format = matrix_.format;
    RETURN_IF_ERROR(FloatType(*matrix_.scales).status());
    format.scale = ScaleType(*matrix_.scales);
    matrix_.zero_points = module_.Find(zero_points_name());
    if (matrix_.zero_points != nullptr) {
      RETURN_IF_ERROR(CheckZeroPoints(*matrix_.zero_points));
      format.zero_points =
          std::ranges::none_of(schemes_, &WeightScheme::symmetric);
      if (!format.zero_points) {
        ASSIGN_OR_RETURN(const std::vector<uint8_t> stored,
                         ReadZeroPoints(matrix_));
        format.zero_points =
            std::ranges::count(stored, DefaultZeroPoint(format)) !=
            std::ssize(stored);
      }
    }
    matrix_.group_index = module_.Find(group_index_name());
    if (matrix_.group_index == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(CheckShape(*matrix_.group_index, {matrix_.columns}));
    ASSIGN_OR_RETURN(const std::vector<int32_t> order,
                     ReadColumnOrder(matrix_));
    matrix_.reordered = !order.empty();
    return absl::OkStatus();
  }

  const TensorLookup module_;
  // The schemes that the tensors checked so far allow.
  std::vector<WeightScheme> schemes_;
  StoredMatrix matrix_;
};

// Notes the tensors beside a quantised matrix that do not change its product.
// `module` has the prefix that their names share.
absl::Status FindUnused(const TensorLookup& module, StoredMatrix& matrix) {
  // These say how to round activations, which are never rounded that way here.
  for (const char* name :
       {"activation_scale", "input_global_scale", "input_scale",
        "input_zero_point", "output_scale", "output_zero_point"}) {
    if (const StoredTensor* tensor = module.Find(name))
      matrix.unused.push_back(tensor);
  }
  // AutoGPTQ saves a bias of zeros for a module that has none, and early
  // releases of compressed-tensors save zero points of zero for FP8.
  const StoredTensor* zeros = nullptr;
  if (PacksOutputsLast(matrix.container)) {
    zeros = module.Find("bias");
  } else if (matrix.container == Container::kCompressedTensors &&
             matrix.zero_points == nullptr) {
    zeros = module.Find("weight_zero_point");
  }
  if (zeros == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::byte> bytes, ReadBytes(*zeros));
  if (std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes))
    matrix.unused.push_back(zeros);
  return absl::OkStatus();
}

}  // namespace

bool HasWeights(const TensorLookup& block, std::string_view module) {
  const TensorLookup tensors = block.Under(module);
  return tensors.Find(".weight") != nullptr ||
         tensors.Find(".weight_packed") != nullptr ||
         tensors.Find(".qweight") != nullptr;
}

absl::StatusOr<StoredMatrix> FindMatrix(const Quantization& quantization,
                                        const TensorLookup& block,
                                        const MatrixRequest& request) {
  if (quantization.container == Container::kMxfp4 &&
      block.Find(request.name) == nullptr)
    return FindMxfp4(block, request);
  std::string_view stem = request.name;
  const bool linear =
      request.stack.empty() && absl::ConsumeSuffix(&stem, ".weight");
  const TensorLookup module =
      block.Under(absl::StrCat(stem, linear ? "." : "_"));
  const StoredTensor* codes =
      linear ? FindCodes(quantization.container, module) : nullptr;
  ASSIGN_OR_RETURN(
      StoredMatrix matrix,
      codes == nullptr
          ? FindUnpacked(quantization, block, request)
          : QuantizedModule(quantization, module, request, *codes).Find());
  if (matrix.format.quantized()) RETURN_IF_ERROR(FindUnused(module, matrix));
  return matrix;
}

}  // namespace moegate
