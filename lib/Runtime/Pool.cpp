//===- Pool.cpp - The runtime's threads -----------------------------------===//

#include "qfuse/Runtime/Pool.h"

#include "qfuse/ABI/Cpu.h"

using namespace qfuse::runtime;

/// The most and the least spinning before a sleep: some tens of microseconds,
/// and a few.
static constexpr int kSpins = 2000, kFewestSpins = 125;

uint32_t Signal::waitWhile(uint32_t value) {
  int patience = kSpins;
  return waitWhile(value, patience);
}

// Where threads share a core, spinning only keeps the awaited one from running.
// So patience halves each time a wait ends in sleep, and is restored when
// spinning succeeds.
uint32_t Signal::waitWhile(uint32_t value, int &patience) {
  for (int spin = 0; spin < patience; ++spin) {
    if (uint32_t now = load(); now != value) {
      patience = spin == 0 ? patience : kSpins;
      return now;
    }
    relaxCpu();
  }
  patience = patience > kFewestSpins ? patience / 2 : patience;
  for (;;) {
    if (uint32_t now = load(); now != value)
      return now;
    // Either add() sees this sleeper, or this load sees its change.
    __atomic_fetch_add(&sleepers, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&word, __ATOMIC_SEQ_CST) == value)
      sleepWhile(word, value);
    __atomic_fetch_sub(&sleepers, 1, __ATOMIC_SEQ_CST);
  }
}

void Signal::add(int32_t amount) {
  __atomic_fetch_add(&word, amount, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&sleepers, __ATOMIC_SEQ_CST) != 0)
    wakeAll(word);
}

bool Signal::replace(uint32_t from, uint32_t to) {
  return __atomic_compare_exchange_n(&word, &from, to, /*weak=*/false,
                                     __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

Lock::Lock(Signal &signal) : signal(signal) {
  for (;;) {
    uint32_t holder = signal.load();
    if (holder == process)
      signal.waitWhile(holder);
    else if (signal.replace(holder, process))
      return;
  }
}

// More threads than CPUs would only take turns, at the cost of a few switches
// in each loop. A caller's own pool may have other CPUs than the caller.
void Pool::chooseThreads(int32_t wanted) {
  if (wanted > 0) {
    bool isOver =
        !parallelFor && topology->cpus != 0 && wanted > topology->cpus;
    threads = isOver ? topology->cpus : wanted;
    return;
  }
  for (int32_t index = 0; index < topology->nodeCount; ++index)
    threads += topology->nodes[index].cores;
  if (topology->quota != 0 && threads > topology->quota)
    threads = topology->quota;
}

/// Gives each node threads in proportion to its cores. The caller is thread 0,
/// so its node comes first.
void Pool::shareOut() {
  Node *nodes = topology->nodes;
  int32_t count = parallelFor ? 1 : topology->nodeCount, cores = 0;
  int32_t home = count > 1 ? findCurrentNode() : 0;
  for (int32_t index = 0; index < count; ++index) {
    cores += nodes[index].cores;
    if (nodes[index].number == home) {
      Node first = nodes[0];
      nodes[0] = nodes[index];
      nodes[index] = first;
    }
  }
  int32_t &used = topology->nodeCount = 0;
  for (int32_t index = 0, passed = 0, first = 0; index < count; ++index) {
    passed += nodes[index].cores;
    auto end = int32_t((int64_t(threads) * passed + cores - 1) / cores);
    if (end == first)
      continue;
    nodes[used] = nodes[index];
    shares[used] = {first, end, threads};
    for (; first < end; ++first)
      workers[first] = {{}, this, first, used, {}};
    ++used;
  }
}

bool Pool::start(const qfuse_options &options, int64_t scratchSize) {
  process = getProcessId();
  parallelFor = options.parallel_for;
  parallelForContext = options.parallel_for_context;
  scratchBytes = scratchSize;
  topologyMemory = allocatePages(sizeof(Topology));
  if (!topologyMemory.data)
    return false;
  topology = reinterpret_cast<Topology *>(topologyMemory.data);
  describeMachine(*topology);
  chooseThreads(options.threads);

  size_t sharesBytes = topology->nodeCount * sizeof(Share);
  memory =
      allocatePages(sharesBytes + threads * (sizeof(Worker) + scratchBytes));
  if (!memory.data)
    return false;
  shares = reinterpret_cast<Share *>(memory.data);
  workers = reinterpret_cast<Worker *>(memory.data + sharesBytes);
  scratch = reinterpret_cast<uint8_t *>(workers + threads);
  shareOut();
  return startWorkers();
}

void Pool::moveTo(uint32_t caller) {
  if (caller == process)
    return;
  process = caller;
  started = 0;
  round = busy = {};
  cancellation = {};
  startWorkers();
}

bool Pool::startWorkers() {
  for (; !parallelFor && started < threads - 1; ++started) {
    auto main = [](void *opaque) {
      auto *worker = static_cast<Worker *>(opaque);
      worker->pool->serve(worker->index);
    };
    Worker &worker = workers[started + 1];
    worker.thread = {main, &worker, 0};
    if (!startThread(worker.thread))
      return false;
  }
  return true;
}

void Pool::stop() {
  stopping = true;
  round.add(1);
  for (int32_t index = 0; index < started && process == getProcessId(); ++index)
    joinThread(workers[index + 1].thread);
  releasePages(memory);
  releasePages(topologyMemory);
}

void Pool::place(const uint8_t *start, int64_t size) const {
  for (int32_t node = 0; topology->nodeCount > 1 && node < topology->nodeCount;
       ++node)
    movePages(start + shares[node].findBegin(size),
              start + shares[node].findEnd(size), topology->nodes[node]);
}

/// The caller's thread is not ours to bind, so it may be on any node.
void Pool::followCaller() {
  if (topology->nodeCount == 1)
    return;
  int32_t number = findCurrentNode();
  for (int32_t node = 0; node < topology->nodeCount; ++node)
    if (topology->nodes[node].number == number)
      workers[0].node = node;
}

void Pool::drain(int32_t index) {
  Worker &worker = workers[index];
  int64_t taken = 0;
  for (int32_t turn = 0; turn < topology->nodeCount; ++turn) {
    Share &share = shares[(worker.node + turn) % topology->nodeCount];
    while (int64_t length = share.runRange(
               loop, worker.pace, scratch + index * scratchBytes, scratchBytes))
      taken += length;
  }
  worker.pace.record(taken, loop.count, threads);
}

void Pool::serve(int32_t index) {
  if (topology->nodeCount > 1)
    bindThread(topology->nodes[workers[index].node]);
  int patience = kSpins;
  for (uint32_t seen = 0;;) {
    seen = round.waitWhile(seen, patience);
    if (seen % 2 == 0)
      continue;
    // Once we count as busy, a round that is still open cannot be followed by
    // another until we leave.
    busy.add(1);
    bool isOpen = round.replace(seen, seen);
    bool isLast = isOpen && stopping;
    if (isOpen && !isLast)
      drain(index);
    busy.add(-1);
    if (isLast)
      return;
  }
}

void Pool::run(const Loop &newLoop) {
  if (cancellation.isWanted && !cancellation.hasHappened)
    cancellation.hasHappened = cancellation.isWanted(cancellation.context) != 0;
  if (cancellation.hasHappened)
    return;
  if (threads == 1 || newLoop.count <= 1)
    return newLoop.task(newLoop.captures, 0, newLoop.count, scratch,
                        scratchBytes);
  loop = newLoop;
  for (int32_t node = 0; node < topology->nodeCount; ++node)
    shares[node].open(loop);
  if (parallelFor) {
    auto work = [](void *pool, int32_t index) {
      static_cast<Pool *>(pool)->drain(index);
    };
    return parallelFor(parallelForContext, work, this, threads);
  }

  round.add(1);
  followCaller();
  drain(0);
  round.add(1);
  while (!busy.replace(0, 0))
    if (uint32_t workersInside = busy.load())
      busy.waitWhile(workersInside);
}

// A model calls this from hundreds of places.
// NOLINTNEXTLINE(readability-identifier-naming): kParallelForSymbol.
extern "C" [[gnu::noinline]] void qfuse_run_parallel(Pool *pool, Task task,
                                                     void *captures,
                                                     int64_t count,
                                                     const int64_t *stretches) {
  pool->run({task, captures, count, stretches});
}
