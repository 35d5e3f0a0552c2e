//===- ThreadBlock.cpp - Running a block, one fiber per thread ------------===//
//
// The schedule is as unkind as the hardware may be, so that a missing barrier
// or wait gives a wrong result every time:
//
// - A warp runs ahead until a barrier stops it. The first warp leads in even
//   blocks, and the last in odd ones.
// - An asynchronous copy spoils its target at once, and lands only when its
//   thread waits for it.
// - Shared memory starts as NaN, and goes when its block ends.
// - A block runs ahead of its cluster until a barrier of the cluster stops it.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Simulator/Device.h"
#include "qfuse/Simulator/Fragments.h"

#include <boost/context/fiber.hpp>

#include <array>
#include <cstring>
#include <deque>
#include <set>
#include <sstream>
#include <utility>

using namespace qfuse::simulator;
namespace context = boost::context;

static constexpr unsigned kLanes = 32, kCopyBytes = 16;
/// Not a power of two, which would put all stacks into the same cache sets.
static constexpr size_t kStackBytes = (64 << 10) + 576;

namespace {

struct Copy {
  uint8_t *to;
  const uint8_t *from;
  size_t bytes;
  /// How many groups its thread had committed before it.
  uint64_t group;
};

struct Thread {
  /// Whichever of the thread and the scheduler is not running.
  context::fiber other;
  Instruction waitsAt = Instruction::Exit;
  uint64_t *values = nullptr;
  std::deque<Copy> copies;
  uint64_t groups = 0;
  /// Whether copies have landed that wgmma may not see yet.
  bool lacksFence = false;
};

/// A stack that its fiber does not own.
struct BorrowedStack {
  context::stack_context allocate() const {
    return {kStackBytes, start + kStackBytes};
  }
  void deallocate(context::stack_context &) const {}

  char *start;
};

class ThreadBlock {
public:
  ThreadBlock(const Launch &launch, GlobalMemory &memory,
              std::deque<ThreadBlock> &cluster)
      : launch(launch), memory(memory), cluster(cluster),
        threads(launch.threads),
        stacks(new char[launch.threads * kStackBytes]) {}

  void start(unsigned blockId);
  /// Runs it up to a barrier of the cluster or its end, and returns which.
  Instruction run();
  void finish();
  /// On the running thread's fiber.
  void execute(Instruction instruction, uint64_t *values);

  std::string fault;

private:
  Instruction runWarp(unsigned warp);
  void executeTogether(Instruction instruction,
                       std::span<uint64_t *const, kLanes> lanes);
  uint8_t *access(uint64_t address, uint64_t space, uint64_t size,
                  uint64_t alignment);
  void landCopies(Thread &thread, uint64_t pending);
  void fail(const std::string &problem);

  const Launch &launch;
  GlobalMemory &memory;
  std::deque<ThreadBlock> &cluster;
  std::vector<Thread> threads;
  std::unique_ptr<char[]> stacks;
  std::vector<uint8_t> shared;
  std::set<uint64_t> sectors;
  unsigned id = 0, running = 0;
};

} // namespace

static ThreadBlock *currentBlock;

void ThreadBlock::fail(const std::string &problem) {
  if (fault.empty())
    fault = "in block " + std::to_string(id) + ", thread " +
            std::to_string(running) + " " + problem;
}

/// Null after a fault.
uint8_t *ThreadBlock::access(uint64_t address, uint64_t space, uint64_t size,
                             uint64_t alignment) {
  uint64_t rank = space == kClusterSpace ? address >> 32 : 0,
           offset = address - (rank << 32) - kSharedBase;
  std::span bytes = space == kClusterSpace && rank < cluster.size()
                        ? cluster[rank].shared
                        : shared;
  uint8_t *found = nullptr;
  if (space == kGlobalSpace)
    found = memory.find(address, size);
  else if (rank < cluster.size() && offset < bytes.size() &&
           size <= bytes.size() - offset)
    found = &bytes[offset];
  if (space == kGlobalSpace && memory.traffic &&
      sectors.insert(address / GlobalMemory::kSectorBytes).second)
    (*memory.traffic)[address / GlobalMemory::kSpacing] +=
        GlobalMemory::kSectorBytes;
  if (found && address % alignment == 0)
    return found;
  std::ostringstream text;
  text << "accessed " << size << " bytes of "
       << (space == kGlobalSpace ? "global" : "shared") << " memory "
       << (found ? "misaligned" : "out of bounds") << ", at 0x" << std::hex
       << address;
  fail(text.str());
  return nullptr;
}

void ThreadBlock::landCopies(Thread &thread, uint64_t pending) {
  for (; !thread.copies.empty() &&
         thread.copies.front().group + pending < thread.groups;
       thread.copies.pop_front()) {
    const Copy &copy = thread.copies.front();
    thread.lacksFence = true;
    std::fill(std::copy_n(copy.from, copy.bytes, copy.to), copy.to + kCopyBytes,
              0);
  }
}

void ThreadBlock::execute(Instruction instruction, uint64_t *values) {
  Thread &thread = threads[running];
  bool isAlone = true;
  switch (instruction) {
  case Instruction::Access:
    values[0] = reinterpret_cast<uint64_t>(
        access(values[0], values[1], values[2], values[3]));
    break;
  case Instruction::ThreadId:
    values[0] = running;
    break;
  case Instruction::BlockId:
    values[0] = id;
    break;
  case Instruction::CopyAsync: {
    size_t bytes = std::min<uint64_t>(values[2], kCopyBytes);
    Copy copy = {access(values[0], kSharedSpace, kCopyBytes, kCopyBytes),
                 access(values[1], kGlobalSpace, bytes, kCopyBytes), bytes,
                 thread.groups};
    if (copy.to)
      std::memset(copy.to, 0xff, kCopyBytes);
    thread.copies.push_back(copy);
    break;
  }
  case Instruction::CommitCopies:
    ++thread.groups;
    break;
  case Instruction::WaitForCopies:
    landCopies(thread, values[0]);
    break;
  case Instruction::MapToBlock:
    values[0] |= values[1] << 32;
    break;
  case Instruction::FenceForWgmma:
    thread.lacksFence = false;
    break;
  case Instruction::ArriveInCluster:
    break;
  default:
    isAlone = false;
  }
  if (isAlone && fault.empty())
    return;
  thread.waitsAt = instruction;
  thread.values = values;
  thread.other = std::move(thread.other).resume();
}

void ThreadBlock::executeTogether(Instruction instruction,
                                  std::span<uint64_t *const, kLanes> lanes) {
  if (instruction == Instruction::MmaF16 || instruction == Instruction::MmaBf16)
    return multiplyMatrices(lanes, instruction == Instruction::MmaBf16);

  if (bool isBf16 = instruction == Instruction::WgmmaBf16;
      isBf16 || instruction == Instruction::WgmmaF16) {
    std::string problem =
        multiplyByDescriptor(lanes, isBf16, [&](uint64_t address) {
          const uint8_t *bytes = access(address, kSharedSpace, 2, 2);
          return uint16_t(bytes ? bytes[0] | bytes[1] << 8 : 0);
        });
    if (threads[running].lacksFence)
      problem = "ran wgmma with no fence after its copies";
    if (!problem.empty())
      fail(problem);
  }

  if (instruction == Instruction::LoadMatrices) {
    std::array<const uint8_t *, kLanes> rows;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      rows[lane] = access(lanes[lane][0], kSharedSpace, 16, 16);
    for (int lane = 0; fault.empty() && lane < int(kLanes); ++lane) {
      for (int matrix = 0; matrix < 4; ++matrix) {
        auto [addressLane, offset] = locateInMatrices(lane, matrix);
        uint32_t word = 0;
        std::memcpy(&word, rows[addressLane] + offset, sizeof(word));
        lanes[lane][matrix] = word;
      }
    }
  }

  // Its operands are a mask of lanes, the value, its source and the last lane.
  bool isXor = instruction == Instruction::ShuffleXor;
  if (isXor || instruction == Instruction::ShuffleIndex) {
    std::array<uint64_t, kLanes> results;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      if (lanes[lane][0] != UINT32_MAX || lanes[lane][3] != kLanes - 1)
        fail("shuffled within part of a warp, which is not simulated");
      results[lane] = lanes[((isXor ? lane : 0) ^ lanes[lane][2]) % kLanes][1];
    }
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      lanes[lane][0] = results[lane];
      lanes[lane][1] = 1; // The lane was in range.
    }
  }
}

/// Runs it up to a barrier or its end, and returns which.
Instruction ThreadBlock::runWarp(unsigned warp) {
  const Thread &first = threads[warp * kLanes];
  while (true) {
    std::array<uint64_t *, kLanes> lanes;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      Thread &thread = threads[running = warp * kLanes + lane];
      context::fiber resumed = std::move(thread.other);
      thread.other = std::move(resumed).resume();
      lanes[lane] = thread.values;
      if (thread.waitsAt != first.waitsAt)
        fail("left the rest of its warp before an instruction that needs all");
      if (!fault.empty())
        return Instruction::Exit;
    }
    if (first.waitsAt == Instruction::SyncBlock ||
        first.waitsAt == Instruction::SyncCluster ||
        first.waitsAt == Instruction::Exit)
      return first.waitsAt;
    executeTogether(first.waitsAt, lanes);
    if (!fault.empty())
      return Instruction::Exit;
  }
}

void ThreadBlock::start(unsigned blockId) {
  id = blockId;
  sectors.clear();
  shared.assign(launch.sharedBytes, 0xff);
  for (size_t index = 0; index < threads.size(); ++index) {
    Thread &thread = threads[index];
    thread.copies.clear();
    thread.other = context::fiber(std::allocator_arg,
                                  BorrowedStack{&stacks[index * kStackBytes]},
                                  [this, &thread](context::fiber &&scheduler) {
                                    thread.other = std::move(scheduler);
                                    launch.kernel->run(launch.arguments.data());
                                    thread.waitsAt = Instruction::Exit;
                                    return std::move(thread.other);
                                  });
  }
}

Instruction ThreadBlock::run() {
  currentBlock = this;
  unsigned warps = launch.threads / kLanes;
  Instruction reached = Instruction::SyncBlock;
  while (reached == Instruction::SyncBlock && fault.empty()) {
    for (unsigned turn = 0; turn < warps && fault.empty(); ++turn) {
      Instruction own = runWarp(id % 2 ? warps - 1 - turn : turn);
      if (std::exchange(reached, own) != own && turn != 0)
        fail("is in a block of which only some warps reach a barrier");
    }
  }
  if (reached == Instruction::Exit)
    shared.clear();
  return reached;
}

void ThreadBlock::finish() {
  // Destroying an unfinished fiber would unwind it, which a kernel cannot take.
  for (Thread &thread : threads)
    std::construct_at(&thread.other);
}

void qfuse::simulator::execute(uint32_t instruction, uint64_t *values) {
  currentBlock->execute(Instruction(instruction), values);
}

std::string qfuse::simulator::runLaunch(const Launch &launch,
                                        GlobalMemory &memory) {
  std::deque<ThreadBlock> cluster;
  while (std::ssize(cluster) < launch.kernel->clusterSize)
    cluster.emplace_back(launch, memory, cluster);
  std::string fault;
  for (unsigned id = 0; id < launch.blocks && fault.empty();) {
    for (ThreadBlock &block : cluster)
      block.start(id++);
    for (size_t waiting = 1; waiting != 0 && fault.empty();) {
      waiting = 0;
      for (ThreadBlock &block : cluster) {
        waiting += fault.empty() && block.run() == Instruction::SyncCluster;
        fault += block.fault;
      }
      if (fault.empty() && waiting % cluster.size() != 0)
        fault = "only some blocks of a cluster reach its barrier";
    }
    for (ThreadBlock &block : cluster)
      block.finish();
  }
  currentBlock = nullptr;
  return fault;
}
