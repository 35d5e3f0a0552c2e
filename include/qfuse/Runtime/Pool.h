//===- Pool.h - The runtime's threads -------------------------------------===//

#ifndef QFUSE_RUNTIME_POOL_H
#define QFUSE_RUNTIME_POOL_H

#include "qfuse/ABI/Api.h"
#include "qfuse/Runtime/Shares.h"
#include "qfuse/Runtime/Topology.h"

namespace qfuse::runtime {

class Weights;

/// A word that threads can wait on. A waiter spins briefly before it sleeps,
/// because one row of a layer takes less time than waking up.
class Signal {
public:
  uint32_t load() const { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }
  /// Returns the new value. A thread that waits often keeps its own `patience`,
  /// which says how long it spins before it sleeps.
  uint32_t waitWhile(uint32_t value, int &patience);
  uint32_t waitWhile(uint32_t value);
  void add(int32_t amount);
  /// Changes `from` to `to`, if that is what the word holds.
  bool replace(uint32_t from, uint32_t to);

private:
  uint32_t word = 0, sleepers = 0;
};

/// Holds a Signal as a mutex. Its value is the holder's process, so a forked
/// child can take it from a thread that was left behind.
class Lock {
public:
  explicit Lock(Signal &signal);
  Lock(const Lock &) = delete;
  Lock &operator=(const Lock &) = delete;
  ~Lock() { signal.add(-int32_t(process)); }

  const uint32_t process = uint32_t(getProcessId());

private:
  Signal &signal;
};

/// Runs one parallel loop at a time.
class Pool {
public:
  /// The caller must call stop() even if this fails.
  bool start(const qfuse_options &options, int64_t scratchBytes);
  void stop();

  /// Hands the pool to the calling process. A forked child has none of its
  /// threads, so it starts as many new ones as it can.
  void moveTo(uint32_t caller);

  void run(const Loop &loop);

  /// Moves each node's share of a layer's weights into that node's memory.
  void place(const uint8_t *start, int64_t size) const;

  /// A callback that is asked before each loop. All work is in loops, so
  /// skipping the remaining ones ends a forward pass at once.
  struct Cancellation {
    int (*isWanted)(void *context) = nullptr;
    void *context = nullptr;
    bool hasHappened = false;
  };
  Cancellation cancellation;
  /// The weights to check. They are here because generated code reaches the
  /// runtime only through its pool.
  Weights *weights = nullptr;

private:
  /// The first stands for the caller, and has no thread.
  struct alignas(64) Worker {
    Thread thread;
    Pool *pool;
    int32_t index, node;
    Pace pace;
  };

  void chooseThreads(int32_t wanted);
  void shareOut();
  bool startWorkers();
  void serve(int32_t index);
  void followCaller();
  void drain(int32_t index);

  int32_t threads = 0, started = 0;
  uint32_t process = 0;
  qfuse_parallel_for parallelFor = nullptr;
  void *parallelForContext = nullptr;
  Pages topologyMemory;
  /// Keeps just the nodes that have threads.
  Topology *topology = nullptr;
  /// The nodes' shares, the workers, and each thread's scratch memory.
  Pages memory;
  Share *shares = nullptr;
  Worker *workers = nullptr;
  uint8_t *scratch = nullptr;
  int64_t scratchBytes = 0;

  /// The current loop; written only while `round` is even and `busy` is 0.
  Loop loop = {};
  bool stopping = false;

  /// Odd while a loop is open to workers.
  alignas(64) Signal round;
  /// The workers that may be reading the current loop.
  alignas(64) Signal busy;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_POOL_H
