//===- TopologyLinux.cpp - Cores, nodes and quotas on Linux ---------------===//
//
// Any of these files may be missing, as in a sandbox. The CPUs then count as
// equal cores of one node, with no quota.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Posix.h"
#include "qfuse/Runtime/Thunks.h"
#include "qfuse/Runtime/Topology.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int getpagesize();
int sched_getaffinity(int thread, size_t size, void *mask);
int sched_setaffinity(int thread, size_t size, const void *mask);
long syscall(long number, ...);
}
// NOLINTEND(readability-identifier-naming)

namespace qfuse::runtime {

#ifdef __x86_64__
static constexpr long kGetCpu = 309, kBindMemory = 237;
#else
static constexpr long kGetCpu = 168, kBindMemory = 235;
#endif

namespace {
/// The start of a small file, read from left to right.
class SystemFile {
public:
  SystemFile(const char *start, const char *middle = "", const char *end = "") {
    char path[kCapacity];
    int size = 0;
    for (const char *part : (const char *[]){start, middle, end})
      for (; *part && size + 1 < kCapacity; ++part)
        path[size++] = *part;
    path[size] = '\0';
    posix::readText(path, text, kCapacity);
  }

  /// Also passes the character after it. "max" and -1 give 0.
  int64_t takeNumber() {
    int64_t number = 0;
    for (; isAtNumber(); ++next)
      number = 10 * number + (*next - '0');
    next += *next != '\0';
    return number;
  }

  /// From a list such as "0-3,8".
  CpuSet takeList() {
    CpuSet set;
    while (isAtNumber()) {
      int64_t first = takeNumber(),
              last = next[-1] == '-' ? takeNumber() : first;
      for (; first <= last && first < kMaxCpus; ++first)
        set.add(int32_t(first));
    }
    return set;
  }

  /// Up to the next `separator`, which it passes.
  char *takeUntil(char separator) {
    char *start = next;
    while (*next && *next != separator)
      ++next;
    if (*next)
      *next++ = '\0';
    return start;
  }

  bool isAtNumber() const { return *next >= '0' && *next <= '9'; }

private:
  static constexpr int kCapacity = 4096;
  char text[kCapacity], *next = text;
};
} // namespace

/// In whole CPUs; 0 for no limit.
static int32_t readQuota(const char *group, bool isUnified) {
  SystemFile file(isUnified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu", group,
                  isUnified ? "/cpu.max" : "/cpu.cfs_quota_us");
  int64_t time = file.takeNumber();
  if (time == 0)
    return 0;
  int64_t period =
      isUnified ? file.takeNumber()
                : SystemFile("/sys/fs/cgroup/cpu", group, "/cpu.cfs_period_us")
                      .takeNumber();
  return period == 0 ? 0 : int32_t((time + period - 1) / period);
}

static bool namesCpu(const char *controllers) {
  for (const char *at = controllers; *at; ++at)
    if ((at == controllers || at[-1] == ',') && at[0] == 'c' && at[1] == 'p' &&
        at[2] == 'u' && (at[3] == ',' || at[3] == '\0'))
      return true;
  return false;
}

/// The least quota of our cgroup and those above it, by either version. A
/// container may see its own as the root, whatever its path says.
static int32_t findQuota() {
  int32_t least = 0;
  // A line is "number:controllers:path", and version 2 lists no controllers.
  for (SystemFile groups("/proc/self/cgroup"); groups.isAtNumber();) {
    groups.takeNumber();
    char *controllers = groups.takeUntil(':'), *path = groups.takeUntil('\n');
    if (*controllers && !namesCpu(controllers))
      continue;
    for (auto end = int64_t(__builtin_strlen(path)); end >= 0; --end) {
      if (path[end] != '/' && path[end] != '\0')
        continue;
      path[end] = '\0';
      int32_t quota = readQuota(path, /*isUnified=*/!*controllers);
      if (quota != 0 && (least == 0 || quota < least))
        least = quota;
    }
  }
  return least;
}

static SystemFile openCpuFile(int32_t cpu, const char *name) {
  return {"/sys/devices/system/cpu/cpu", Number(cpu).text(), name};
}

/// Leaves out the efficiency cores, unless there are no others. Intel lists
/// them. Elsewhere they are the slowest kind, if that is far from the fastest.
static CpuSet findFastCpus(const CpuSet &allowed) {
  constexpr int64_t kFull = 1024;
  CpuSet atoms = SystemFile("/sys/devices/cpu_atom/cpus").takeList(), fast;
  auto readSpeed = [&](int32_t cpu) {
    if (atoms.has(cpu))
      return int64_t(1);
    int64_t capacity = openCpuFile(cpu, "/cpu_capacity").takeNumber();
    return capacity == 0 ? kFull : capacity;
  };
  int16_t speeds[kMaxCpus] = {};
  int64_t least = INT16_MAX, most = 0;
  for (int32_t cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (!allowed.has(cpu))
      continue;
    speeds[cpu] = int16_t(readSpeed(cpu));
    least = speeds[cpu] < least ? speeds[cpu] : least;
    most = speeds[cpu] > most ? speeds[cpu] : most;
  }
  for (int32_t cpu = 0; cpu < kMaxCpus; ++cpu)
    if (allowed.has(cpu) && (speeds[cpu] > least || 5 * least > 4 * most))
      fast.add(cpu);
  return fast;
}

/// One CPU of each core.
static CpuSet dropSiblings(CpuSet cpus) {
  CpuSet cores;
  for (int32_t cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (!cpus.has(cpu))
      continue;
    cores.add(cpu);
    CpuSet siblings =
        openCpuFile(cpu, "/topology/thread_siblings_list").takeList();
    for (int32_t word = 0; word < kMaxCpus / 64; ++word)
      cpus.words[word] &= ~siblings.words[word];
  }
  return cores;
}

void describeMachine(Topology &topology) {
  CpuSet allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
    for (uint64_t word : allowed.words)
      topology.cpus += __builtin_popcountll(word);
  if (topology.cpus == 0)
    allowed.add(0);
  topology.quota = findQuota();

  CpuSet cores = dropSiblings(findFastCpus(allowed));
  auto addNode = [&](int32_t number, const CpuSet &cpus) {
    Node &node = topology.nodes[topology.nodeCount] = {number};
    for (int32_t word = 0; word < kMaxCpus / 64; ++word) {
      node.cpus.words[word] = cpus.words[word] & allowed.words[word];
      node.cores += __builtin_popcountll(cpus.words[word] & cores.words[word]);
    }
    topology.nodeCount += node.cores != 0;
  };
  CpuSet numbers = SystemFile("/sys/devices/system/node/online").takeList();
  for (int32_t number = 0; number < kMaxNodes; ++number)
    if (numbers.has(number))
      addNode(number, SystemFile("/sys/devices/system/node/node",
                                 Number(number).text(), "/cpulist")
                          .takeList());
  if (topology.nodeCount == 0)
    addNode(0, allowed);
}

int32_t findCurrentNode() {
  uint32_t node = 0;
  syscall(kGetCpu, nullptr, &node, nullptr);
  return int32_t(node);
}

void bindThread(const Node &node) {
  sched_setaffinity(0, sizeof(node.cpus), &node.cpus);
}

// A policy splits the mapping where it differs from its neighbours', and a
// process may have only 65,530 mappings. So it lasts just for the move.
void movePages(const uint8_t *begin, const uint8_t *end, const Node &node) {
  constexpr long kDefault = 0, kPreferred = 1, kMove = 2;
  uintptr_t page = getpagesize();
  auto roundToPage = [&](const uint8_t *byte) {
    return (reinterpret_cast<uintptr_t>(byte) + page - 1) / page * page;
  };
  uintptr_t start = roundToPage(begin), size = roundToPage(end) - start;
  uint64_t mask = uint64_t(1) << node.number;
  if (size != 0 && syscall(kBindMemory, start, size, kPreferred, &mask,
                           long(kMaxNodes) + 1, kMove) == 0)
    syscall(kBindMemory, start, size, kDefault, nullptr, 0L, 0L);
}

} // namespace qfuse::runtime
