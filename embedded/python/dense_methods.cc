// Builds and runs a Program for Python, and multiplies by a torch Linear.
// Types and kinds of operation are given by name.

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "embedded/embedded_pool.h"
#include "embedded/python/glue.h"
#include "embedded/python/methods.h"
#include "kernels/cpu/vector_ops.h"
#include "kernels/dense/program.h"
#include "kernels/dense/unpacked_linear.h"
#include "kernels/quantizer.h"
#include "rpc/tensor.h"

namespace moegate::python {
namespace {

using ProgramPointer = std::shared_ptr<Program>;
constexpr auto kReadProgram = Handle<Program>::Read;

// A converter for an "O&" argument such as "bf16".
int ReadDType(PyObject* name, void* target) {
  for (const DType dtype : kDTypes) {
    if (PyUnicode_CompareWithASCIIString(name,
                                         std::string(Name(dtype)).c_str()) != 0)
      continue;
    *static_cast<DType*>(target) = dtype;
    return 1;
  }
  PyErr_SetString(PyExc_ValueError, "unknown type");
  return 0;
}

// The same, for an address.
int ReadAddress(PyObject* number, void* target) {
  *static_cast<std::byte**>(target) =
      static_cast<std::byte*>(PyLong_AsVoidPtr(number));
  return PyErr_Occurred() == nullptr ? 1 : 0;
}

absl::StatusOr<RowOp> RowOpNamed(std::string_view name) {
  using enum RowOp::Kind;
  constexpr std::array<std::pair<std::string_view, RowOp::Kind>, 10> kKinds = {
      {{"add", kAdd},
       {"subtract", kSubtract},
       {"multiply", kMultiply},
       {"divide", kDivide},
       {"at_most", kAtMost},
       {"at_least", kAtLeast},
       {"copy", kCopy},
       {"rsqrt", kRsqrt},
       {"sigmoid", kSigmoid},
       {"mean", kMean}}};
  for (const auto& [known, kind] : kKinds) {
    if (name == known) return RowOp{kind};
  }
  for (const Activation activation :
       {Activation::kRelu, Activation::kGelu, Activation::kGeluTanh,
        Activation::kSilu}) {
    if (name == Name(activation))
      return RowOp{.kind = kActivate, .activation = activation};
  }
  return InvalidArgument("unknown operation ", name);
}

std::vector<float> Floats(const BufferArgument& buffer) {
  const std::span<const float> values = buffer.As<const float>();
  return {values.begin(), values.end()};
}

// linear(threads, dtype, weights, bias or 0, outputs, inputs, x, rows, y)
// The arrays are given by address, and the caller has checked their sizes.
absl::StatusOr<Object> ApplyLinear(PyObject* arguments) {
  std::shared_ptr<ThreadPool> threads;
  UnpackedLinear linear;
  const std::byte* x = nullptr;
  int64_t rows = 0;
  std::byte* y = nullptr;
  RETURN_IF_ERROR(Parse(arguments, "O&O&O&O&llO&lO&", Handle<ThreadPool>::Read,
                        &threads, ReadDType, &linear.dtype, ReadAddress,
                        &linear.weights, ReadAddress, &linear.bias,
                        &linear.outputs, &linear.inputs, ReadAddress, &x, &rows,
                        ReadAddress, &y));
  WithoutGil([&] { linear.Apply(x, rows, y, *threads); });
  return None();
}

// new_program(dtype, inputs, threads) -> program
absl::StatusOr<Object> NewProgram(PyObject* arguments) {
  DType dtype = DType::kF32;
  int64_t inputs = 0;
  std::shared_ptr<ThreadPool> threads;
  RETURN_IF_ERROR(Parse(arguments, "O&lO&", ReadDType, &dtype, &inputs,
                        Handle<ThreadPool>::Read, &threads));
  return Handle<Program>::Wrap(
      std::make_shared<Program>(dtype, inputs, std::move(threads)));
}

// add_row_op(program, name, output, count, first, second)
// An operand is (int32 slots, f32 constants), of which at least one is empty.
absl::StatusOr<Object> AddRowOp(PyObject* arguments) {
  ProgramPointer program;
  const char* name = nullptr;
  SlotRange output;
  std::array<BufferArgument, 2> slots;
  std::array<BufferArgument, 2> constants;
  RETURN_IF_ERROR(Parse(arguments, "O&sll(y*y*)(y*y*)", kReadProgram, &program,
                        &name, &output.first, &output.count, &slots.front(),
                        &constants.front(), &slots.back(), &constants.back()));
  ASSIGN_OR_RETURN(RowOp op, RowOpNamed(name));
  op.output = output.first;
  op.count = output.count;
  for (size_t i = 0; RowOperand* operand : {&op.first, &op.second}) {
    *operand = RowOperand::Slots(slots[i].As<const int32_t>());
    operand->constants = Floats(constants[i++]);
  }
  RETURN_IF_ERROR(program->AddRowOp(std::move(op)));
  return None();
}

// add_linear(program, dtype, weights, columns, f32 bias, input, output,
// quantize)
absl::StatusOr<Object> AddLinear(PyObject* arguments) {
  ProgramPointer program;
  MatrixSource matrix;
  int quantize = 0;
  DType dtype = DType::kF32;
  BufferArgument weights;
  BufferArgument bias;
  int64_t input = 0;
  int64_t output = 0;
  RETURN_IF_ERROR(Parse(arguments, "O&O&y*ly*llp", kReadProgram, &program,
                        ReadDType, &dtype, &weights, &matrix.columns, &bias,
                        &input, &output, &quantize));
  matrix.format = WeightFormat::Plain(dtype);
  const int64_t row_bytes = matrix.row_bytes();
  matrix.rows = row_bytes > 0 ? weights.len / row_bytes : 0;
  matrix.bias = Floats(bias);
  if (matrix.rows == 0 ||
      (!matrix.bias.empty() && std::ssize(matrix.bias) != matrix.rows))
    return InvalidArgument("the weights and the bias do not agree");
  matrix.read = [&](int64_t first, int64_t count, std::byte* out) {
    std::memcpy(out, &weights.As<std::byte>()[first * row_bytes],
                count * row_bytes);
    return absl::OkStatus();
  };
  if (quantize != 0) matrix = QuantizeMatrix(matrix, kQuantizedDenseFormat);
  RETURN_IF_ERROR(
      WithoutGil([&] { return program->AddLinear(matrix, input, output); }));
  return None();
}

// add_attention(program, heads, kv_heads, key_size, value_size, scale, window,
//               f32 sinks, query, key, value, output)
absl::StatusOr<Object> AddAttention(PyObject* arguments) {
  ProgramPointer program;
  AttentionShape shape;
  BufferArgument sinks;
  int64_t query = 0;
  int64_t key = 0;
  int64_t value = 0;
  int64_t output = 0;
  RETURN_IF_ERROR(Parse(arguments, "O&llllfly*llll", kReadProgram, &program,
                        &shape.heads, &shape.kv_heads, &shape.key_size,
                        &shape.value_size, &shape.scale, &shape.window, &sinks,
                        &query, &key, &value, &output));
  shape.sinks = Floats(sinks);
  RETURN_IF_ERROR(
      program->AddAttention(std::move(shape), query, key, value, output));
  return None();
}

// add_experts(program, layer, hidden, input, output)
absl::StatusOr<Object> AddExperts(PyObject* arguments) {
  ProgramPointer program;
  const char* layer = nullptr;
  int64_t hidden = 0;
  int64_t input = 0;
  int64_t output = 0;
  RETURN_IF_ERROR(Parse(arguments, "O&slll", kReadProgram, &program, &layer,
                        &hidden, &input, &output));
  RETURN_IF_ERROR(program->AddExperts(layer, hidden, input, output));
  return None();
}

// new_cache(program) -> (cache, its bytes for each position)
absl::StatusOr<Object> NewCache(PyObject* arguments) {
  ProgramPointer program;
  RETURN_IF_ERROR(Parse(arguments, "O&", kReadProgram, &program));
  const auto cache = std::make_shared<KvCache>(program->NewCache());
  return Object(Py_BuildValue("Nl", Handle<KvCache>::Wrap(cache).release(),
                              cache->block_bytes() / KvCache::kBlockTokens));
}

// copy_cache(cache, tokens) -> cache
absl::StatusOr<Object> CopyCache(PyObject* arguments) {
  std::shared_ptr<KvCache> cache;
  int64_t tokens = 0;
  RETURN_IF_ERROR(
      Parse(arguments, "O&l", Handle<KvCache>::Read, &cache, &tokens));
  ASSIGN_OR_RETURN(KvCache copy,
                   WithoutGil([&] { return cache->CopyPrefix(tokens); }));
  return Handle<KvCache>::Wrap(std::make_shared<KvCache>(std::move(copy)));
}

// Has `pool` compute a block for `rows`, which are [count, hidden] of `dtype`.
absl::StatusOr<Buffer> AskPool(EmbeddedPool& pool, const std::string& layer,
                               DType dtype, std::array<int64_t, 2> shape,
                               const Buffer& rows, Unlocked& unlocked) {
  v1::ForwardRequest request;
  request.set_layer(layer);
  *request.mutable_hidden_states() =
      MakeTensor(ToProto(dtype), shape, rows.AsCord());
  ASSIGN_OR_RETURN(const v1::ForwardResponse reply,
                   pool.Forward(std::move(request), absl::InfiniteDuration(),
                                [&] { return unlocked.Interrupted(); }));
  return Buffer(reply.output().data());
}

// The same through function(layer, bytearray, count), which returns bytes.
absl::StatusOr<Buffer> AskPython(PyObject* function, const std::string& layer,
                                 int64_t count, const Buffer& rows,
                                 int64_t bytes, Unlocked& unlocked) {
  const bool answered = unlocked.WithGil([&] {
    const Object result(
        PyObject_CallFunction(function, "sNl", layer.c_str(),
                              PyByteArray_FromStringAndSize(
                                  reinterpret_cast<char*>(rows.data()), bytes),
                              count));
    BufferArgument output;
    if (result == nullptr ||
        PyObject_GetBuffer(result.get(), &output, PyBUF_SIMPLE) != 0 ||
        output.len != bytes)
      return false;
    std::memcpy(rows.data(), output.buf, bytes);
    return true;
  });
  if (!answered) return absl::InternalError("the output has the wrong size");
  return rows;
}

// run(program, [(cache, start, tokens, wanted), ...], f32 inputs, experts,
//     the result's first slot, its slots, f32 outputs)
// `experts` is a pool, or a function for AskPython. One thread at a time may
// use a program or a cache.
absl::StatusOr<Object> Run(PyObject* arguments) {
  ProgramPointer program;
  PyObject* list = nullptr;
  BufferArgument inputs;
  PyObject* experts = nullptr;
  SlotRange result;
  BufferArgument outputs;
  RETURN_IF_ERROR(Parse(arguments, "O&O!y*Ollw*", kReadProgram, &program,
                        &PyList_Type, &list, &inputs, &experts, &result.first,
                        &result.count, &outputs));
  std::vector<std::shared_ptr<KvCache>> caches(PyList_Size(list));
  std::vector<SequencePiece> pieces(caches.size());
  std::vector<int64_t> wanted(caches.size());
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    RETURN_IF_ERROR(Parse(PyList_GetItem(list, i), "O&lll",
                          Handle<KvCache>::Read, &caches[i], &pieces[i].start,
                          &pieces[i].tokens, &wanted[i]));
    pieces[i].cache = caches[i].get();
  }
  std::shared_ptr<EmbeddedPool> pool;
  if (PyCallable_Check(experts) == 0 &&
      Handle<EmbeddedPool>::Read(experts, &pool) == 0)
    return PythonError();

  std::optional<Unlocked> unlocked(std::in_place);
  const DType dtype = program->dtype();
  const auto run_experts = [&](const std::string& layer, int64_t hidden,
                               Program::Rows input,
                               Program::Rows output) -> absl::Status {
    const auto length = static_cast<size_t>(hidden);
    const int64_t row_bytes = hidden * ByteSize(dtype);
    const Buffer rows(input.count * row_bytes);
    for (int64_t i = 0; i < input.count; ++i)
      Narrow({input.row(i), length}, dtype, rows.data() + i * row_bytes);
    ASSIGN_OR_RETURN(const Buffer sums,
                     pool != nullptr
                         ? AskPool(*pool, layer, dtype, {input.count, hidden},
                                   rows, *unlocked)
                         : AskPython(experts, layer, input.count, rows,
                                     input.count * row_bytes, *unlocked));
    for (int64_t i = 0; i < output.count; ++i)
      Widen(dtype, sums.data() + i * row_bytes, {output.row(i), length});
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(program->Run(pieces, wanted, inputs.As<const float>(),
                               run_experts, result, outputs.As<float>()));
  unlocked.reset();
  return None();
}

}  // namespace

PyMethodDef* DenseMethods() {
  static std::array methods = {Method<ApplyLinear>("linear"),
                               Method<NewProgram>("new_program"),
                               Method<AddRowOp>("add_row_op"),
                               Method<AddLinear>("add_linear"),
                               Method<AddAttention>("add_attention"),
                               Method<AddExperts>("add_experts"),
                               Method<NewCache>("new_cache"),
                               Method<CopyCache>("copy_cache"),
                               Method<Run>("run"),
                               PyMethodDef{}};
  return methods.data();
}

}  // namespace moegate::python
