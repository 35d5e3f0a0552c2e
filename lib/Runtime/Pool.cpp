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

bool Pool::start(const qfuse_options &options, int64_t scratchSize) {
  threads = options.threads > 0 ? options.threads : countCpus();
  process = getProcessId();
  parallelFor = options.parallel_for;
  parallelForContext = options.parallel_for_context;
  scratchBytes = scratchSize;
  memory = allocatePages(threads * (scratchBytes + sizeof(Worker)));
  if (!memory.data)
    return false;
  workers = reinterpret_cast<Worker *>(memory.data + threads * scratchBytes);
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
    Worker &worker = workers[started];
    worker = {{main, &worker, 0}, this, started + 1};
    if (!startThread(worker.thread))
      return false;
  }
  return true;
}

void Pool::stop() {
  stopping = true;
  round.add(1);
  for (int32_t index = 0; index < started && process == getProcessId(); ++index)
    joinThread(workers[index].thread);
  releasePages(memory);
}

/// Ranges start long, so that a thread reads one stream, and end short, so that
/// the threads finish together.
void Pool::drain(int32_t index) {
  int64_t begin = __atomic_load_n(&next, __ATOMIC_RELAXED);
  while (begin < count) {
    int64_t end = begin + (count - begin - 1) / (2 * int64_t(threads)) + 1;
    if (!__atomic_compare_exchange_n(&next, &begin, end, /*weak=*/true,
                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      continue;
    task(captures, begin, end, memory.data + index * scratchBytes,
         scratchBytes);
    begin = __atomic_load_n(&next, __ATOMIC_RELAXED);
  }
}

void Pool::serve(int32_t index) {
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

void Pool::run(Task newTask, void *newCaptures, int64_t newCount) {
  if (cancellation.isWanted && !cancellation.hasHappened)
    cancellation.hasHappened = cancellation.isWanted(cancellation.context) != 0;
  if (cancellation.hasHappened)
    return;
  if (threads == 1 || newCount <= 1)
    return newTask(newCaptures, 0, newCount, memory.data, scratchBytes);
  task = newTask;
  captures = newCaptures;
  count = newCount;
  next = 0;
  if (parallelFor) {
    auto work = [](void *pool, int32_t index) {
      static_cast<Pool *>(pool)->drain(index);
    };
    return parallelFor(parallelForContext, work, this, threads);
  }

  round.add(1);
  drain(0);
  round.add(1);
  while (!busy.replace(0, 0))
    if (uint32_t workersInside = busy.load())
      busy.waitWhile(workersInside);
}

// NOLINTNEXTLINE(readability-identifier-naming): kParallelForSymbol.
extern "C" void qfuse_run_parallel(Pool *pool, Task task, void *captures,
                                   int64_t count) {
  pool->run(task, captures, count);
}
