// Starts an EmbeddedPool for Python, and calls it.

#include <array>
#include <bit>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/synchronization/notification.h"
#include "base/host.h"
#include "base/status.h"
#include "embedded/embedded_pool.h"
#include "embedded/python/glue.h"
#include "embedded/python/methods.h"
#include "rpc/buffer.h"

namespace moegate::python {
namespace {

using PoolPointer = std::shared_ptr<EmbeddedPool>;
constexpr auto kReadPool = Handle<EmbeddedPool>::Read;

// host() -> (usable cores, available bytes of memory)
absl::StatusOr<Object> Host(PyObject* /*arguments*/) {
  return Object(Py_BuildValue("il", AvailableCores(), AvailableMemory()));
}

// new_threads(count) -> threads
absl::StatusOr<Object> NewThreads(PyObject* arguments) {
  // Workers stay awake through the serial work between two loops of a step.
  constexpr std::chrono::microseconds kSpinTime(500);
  int count = 0;
  RETURN_IF_ERROR(Parse(arguments, "i", &count));
  if (count < 1 || count > 1024)
    return InvalidArgument("threads must be from 1 to 1024");
  return Handle<ThreadPool>::Wrap(
      std::make_shared<ThreadPool>(count, kSpinTime));
}

// use_team(threads, the address of GOMP_parallel or 0)
absl::StatusOr<Object> UseTeam(PyObject* arguments) {
  std::shared_ptr<ThreadPool> threads;
  uint64_t address = 0;
  RETURN_IF_ERROR(
      Parse(arguments, "O&k", Handle<ThreadPool>::Read, &threads, &address));
  threads->UseTeamOnThisThread(std::bit_cast<ThreadPool::RunTeam>(address));
  return None();
}

// start_pool(flags joined by NUL, the program's path, threads) -> pool
absl::StatusOr<Object> StartPool(PyObject* arguments) {
  BufferArgument joined;
  const char* program = nullptr;
  std::shared_ptr<ThreadPool> threads;
  RETURN_IF_ERROR(Parse(arguments, "y*yO&", &joined, &program,
                        Handle<ThreadPool>::Read, &threads));
  ASSIGN_OR_RETURN(
      PoolFlags flags,
      PoolFlags::Parse(absl::StrSplit(
          std::string_view(joined.As<char>().data(), joined.len), '\0')));
  flags.program = program;
  return Handle<EmbeddedPool>::Wrap(
      std::make_shared<EmbeddedPool>(std::move(flags), std::move(threads)));
}

// await_start(pool, seconds) -> (whether it serves, bytes loaded, total bytes)
absl::StatusOr<Object> AwaitStart(PyObject* arguments) {
  PoolPointer pool;
  double seconds = 0;
  RETURN_IF_ERROR(Parse(arguments, "O&d", kReadPool, &pool, &seconds));
  const EmbeddedPool::Progress progress =
      WithoutGil([&] { return pool->AwaitStart(absl::Seconds(seconds)); });
  RETURN_IF_ERROR(progress.outcome.value_or(absl::OkStatus()));
  return Object(Py_BuildValue("ill", progress.outcome.has_value(),
                              progress.loaded_bytes, progress.total_bytes));
}

// stop(pool)
absl::StatusOr<Object> Stop(PyObject* arguments) {
  PoolPointer pool;
  RETURN_IF_ERROR(Parse(arguments, "O&", kReadPool, &pool));
  WithoutGil([&] { pool->Stop(); });
  return None();
}

// forward(pool, ForwardRequest without its activations, activations, seconds)
//   -> (ForwardResponse without its output, output's owner, address, bytes)
absl::StatusOr<Object> Forward(PyObject* arguments) {
  PoolPointer pool;
  BufferArgument message;
  BufferArgument rows;
  double seconds = 0;
  RETURN_IF_ERROR(
      Parse(arguments, "O&y*y*d", kReadPool, &pool, &message, &rows, &seconds));
  v1::ForwardRequest request;
  if (!request.ParseFromString(
          {message.As<char>().data(), message.As<char>().size()}))
    return InvalidArgument("the request is not a valid ForwardRequest");
  const std::string_view bytes(rows.As<char>().data(), rows.len);
  absl::StatusOr<v1::ForwardResponse> reply;
  {
    Unlocked unlocked;
    // The caller's array is lent, and this call lasts until it is given back.
    const auto returned = std::make_shared<absl::Notification>();
    const bool lends = !pool->has_remote_services();
    request.mutable_hidden_states()->set_data(
        lends ? absl::MakeCordFromExternal(bytes,
                                           [returned] { returned->Notify(); })
              : absl::Cord(bytes));
    reply = pool->Forward(std::move(request), absl::Seconds(seconds),
                          [&] { return unlocked.Interrupted(); });
    if (lends) returned->WaitForNotification();
  }
  RETURN_IF_ERROR(reply.status());
  const auto output = std::make_shared<Buffer>(reply->output().data());
  const size_t size = reply->output().data().size();
  reply->mutable_output()->clear_data();
  return Object(Py_BuildValue("NNNk",
                              Bytes(reply->SerializeAsString()).release(),
                              Handle<Buffer>::Wrap(output).release(),
                              PyLong_FromVoidPtr(output->data()), size));
}

// describe(pool) -> DescribeResponse
absl::StatusOr<Object> Describe(PyObject* arguments) {
  PoolPointer pool;
  RETURN_IF_ERROR(Parse(arguments, "O&", kReadPool, &pool));
  ASSIGN_OR_RETURN(const v1::DescribeResponse response,
                   WithoutGil([&] { return pool->Describe(); }));
  return Bytes(response.SerializeAsString());
}

// identify(pool, layer) -> IdentifyResponse
absl::StatusOr<Object> Identify(PyObject* arguments) {
  PoolPointer pool;
  const char* layer = nullptr;
  RETURN_IF_ERROR(Parse(arguments, "O&s", kReadPool, &pool, &layer));
  ASSIGN_OR_RETURN(const v1::IdentifyResponse response,
                   WithoutGil([&] { return pool->Identify(layer); }));
  return Bytes(response.SerializeAsString());
}

// scrape(pool) -> Prometheus's text format, as bytes
absl::StatusOr<Object> Scrape(PyObject* arguments) {
  PoolPointer pool;
  RETURN_IF_ERROR(Parse(arguments, "O&", kReadPool, &pool));
  ASSIGN_OR_RETURN(const std::string text,
                   WithoutGil([&] { return pool->Scrape(); }));
  return Bytes(text);
}

// summarize(pool) -> the members of EmbeddedPool::Summary
absl::StatusOr<Object> Summarize(PyObject* arguments) {
  PoolPointer pool;
  RETURN_IF_ERROR(Parse(arguments, "O&", kReadPool, &pool));
  ASSIGN_OR_RETURN(const EmbeddedPool::Summary summary, pool->Summarize());
  return Object(Py_BuildValue("ssi", summary.router_address.c_str(),
                              summary.metrics_url.c_str(),
                              summary.computes_on_calling_thread));
}

}  // namespace

PyMethodDef* PoolMethods() {
  static std::array methods = {Method<Host>("host"),
                               Method<NewThreads>("new_threads"),
                               Method<UseTeam>("use_team"),
                               Method<StartPool>("start_pool"),
                               Method<AwaitStart>("await_start"),
                               Method<Stop>("stop"),
                               Method<Forward>("forward"),
                               Method<Describe>("describe"),
                               Method<Identify>("identify"),
                               Method<Scrape>("scrape"),
                               Method<Summarize>("summarize"),
                               PyMethodDef{}};
  return methods.data();
}

}  // namespace moegate::python
