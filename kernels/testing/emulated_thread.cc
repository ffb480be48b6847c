#include "kernels/testing/emulated_thread.h"

#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"

namespace moegate {

void BlockState::Barrier::Arrive() {
  if (--missing > 0) return;
  missing = arrivals;
  phase ^= 1;
}

void EmulatedThread::CopyAsync(bool inside, const std::byte* from, Chunk* to) {
  CheckAligned(from, sizeof(Chunk));
  CheckAligned(to, sizeof(Chunk));
  Require(InShared(to, sizeof(Chunk)), "copied to outside shared memory");
  if (inside && !block_.rules->weights().Contains(from, sizeof(Chunk))) {
    Require(block_.rules->inputs().Contains(from, sizeof(Chunk)),
            "copied from outside its weights and inputs");
    Require(previous_kernel_ended_,
            "read an input before waiting for the previous kernel");
  }
  copies_.push_back({to,
                     inside ? *reinterpret_cast<const Chunk*>(from) : Chunk(),
                     committed_groups_});
  // The copy could land at any time before it is waited for, so until then its
  // target holds neither the old value nor the new one. As bf16, f16 or f32,
  // these bytes are NaN.
  *to = {~0U, ~0U, ~0U, ~0U};
}

uint32_t EmulatedThread::MultiplyPairs(uint32_t a, uint32_t b) {
  return RoundToBf16(Bf16Value(a) * Bf16Value(b)) |
         RoundToBf16(Bf16Value(a >> 16) * Bf16Value(b >> 16)) << 16;
}

float EmulatedThread::FromNeighborLane(float value, Site site) {
  a_[0] = std::bit_cast<uint32_t>(value);
  StopAt(Stop::kShuffle, site);
  return std::bit_cast<float>(a_[0]);
}

Chunk EmulatedThread::LoadMatrices(const Chunk* row, Site site) {
  CheckAligned(row, sizeof(Chunk));
  Require(InShared(row, sizeof(Chunk)), "ran ldmatrix outside shared memory");
  a_ = *row;
  StopAt(Stop::kLoadMatrices, site);
  return a_;
}

void EmulatedThread::Mma(const Chunk& a, uint32_t b0, uint32_t b1, Sums& sums,
                         Site site) {
  a_ = a;
  b_ = {b0, b1};
  sums_ = &sums;
  StopAt(Stop::kMma, site);
}

void EmulatedThread::InitBarrier(uint64_t* barrier, int arrivals) {
  Require(InShared(barrier, sizeof(*barrier)),
          "made a barrier outside shared memory");
  block_.barriers[barrier] = {arrivals, arrivals};
}

void EmulatedThread::ArriveAfterCopies(uint64_t* barrier) {
  block_.late_arrivals.push_back(
      {std::exchange(copies_, {}), &FindBarrier(barrier)});
}

void EmulatedThread::WaitForPhase(uint64_t* barrier, int parity, Site site) {
  barrier_ = &FindBarrier(barrier);
  parity_ = parity;
  StopAt(Stop::kPhase, site);
}

void EmulatedThread::End() {
  Require(copies_.empty() && wgmmas_.empty(),
          "ended with a copy or a wgmma in flight");
  stop_ = Stop::kEnded;
  line_ = 0;
}

void EmulatedThread::Require(bool ok, std::string_view problem) {
  if (ok) return;
  block_.failure.Update(absl::InternalError(absl::StrCat(
      "thread ", thread_, " of block ", block_.block, " ", problem)));
  suspend_();
}

bool EmulatedThread::InShared(const void* start, int64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(start);
  return first >= block_.shared.data() &&
         first + bytes <= block_.shared.data() + block_.shared.size();
}

void EmulatedThread::CheckAligned(const void* address, int64_t alignment) {
  Require(reinterpret_cast<uintptr_t>(address) % alignment == 0,
          "used a misaligned address");
}

void EmulatedThread::CheckLoad(const void* from, int64_t bytes,
                               int64_t alignment) {
  CheckAligned(from, alignment);
  Require(InShared(from, bytes) || block_.rules->biases().Contains(from, bytes),
          "loaded from outside shared memory and its biases");
}

void EmulatedThread::CheckStore(const void* to, int64_t bytes,
                                int64_t alignment) {
  CheckAligned(to, alignment);
  Require(previous_kernel_ended_,
          "stored before waiting for the previous kernel");
  Require(block_.rules->Store(to, bytes),
          "stored outside its outputs, or stored an output twice");
}

void EmulatedThread::LandCopies(int end_group) {
  for (; !copies_.empty() && copies_.front().group < end_group;
       copies_.pop_front())
    *copies_.front().to = copies_.front().value;
}

BlockState::Barrier& EmulatedThread::FindBarrier(const uint64_t* barrier) {
  Require(block_.barriers.contains(barrier),
          "used a barrier that was not initialised");
  return block_.barriers[barrier];
}

void EmulatedThread::QueueWgmma(const PendingWgmma& wgmma) {
  Require(in_wgmma_batch_, "ran wgmma with no fence before it");
  // The swizzle repeats every 1024 bytes, and a slice starts within a line.
  const uintptr_t within_line = reinterpret_cast<uintptr_t>(wgmma.b) % 1024;
  Require(within_line < 128 && within_line % 32 == 0,
          "gave wgmma a misaligned operand");
  Require(InShared(wgmma.b, 1024 * wgmma.fragments - within_line),
          "ran wgmma outside shared memory");
  wgmmas_.push_back(wgmma);
}

}  // namespace moegate
