//===- Arena.h - Bounded memory and work for one call ---------------------===//
//
// Nothing here can throw. So the first failure is kept, and from then on
// vectors stop growing and loops stop, and the caller asks once at its end.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_ARENA_H
#define QFUSE_RUNTIME_TEXT_ARENA_H

#include "qfuse/Runtime/System.h"

namespace qfuse::text {

constexpr int64_t kUnbounded = INT64_MAX / 2;

class Arena {
public:
  explicit Arena(int64_t bytes = kUnbounded, int64_t steps = kUnbounded)
      : bytesLeft(bytes), stepsLeft(steps) {}
  Arena(const Arena &) = delete;
  Arena &operator=(const Arena &) = delete;
  ~Arena();

  /// Aligned to 8, and of any content. Null if it fails.
  void *allocate(int64_t bytes);
  /// Whether that much work is still allowed.
  bool spend(int64_t steps) {
    return (stepsLeft -= steps) >= 0 || fail("it takes too many steps");
  }
  /// Returns false. `reason` must outlive the arena's use.
  bool fail(const char *reason);
  /// Lets an arena that lives on be used again after it had no memory.
  void forgetFailure();

  const char *problem = nullptr;
  /// Whether the problem is the system's, and not the input's.
  bool isOutOfMemory = false;

private:
  /// Short texts fit here, and so make no system call.
  alignas(8) uint8_t first[2048];
  uint8_t *next = first, *end = first + sizeof(first);
  /// Each block starts with the one before it.
  runtime::Pages block;
  int64_t bytesLeft, stepsLeft;
};

/// For elements that can be copied as bytes. What it outgrows stays in the
/// arena, so pointers into it never dangle.
template <typename T>
struct Vector {
  explicit Vector(Arena &arena) : arena(&arena) {}

  [[gnu::noinline]] bool grow(int64_t wanted) {
    if (wanted > INT32_MAX)
      return arena->fail("it takes too much memory");
    int64_t room = wanted > 2 * capacity + 8 ? wanted : 2 * capacity + 8;
    auto *larger = static_cast<T *>(arena->allocate(room * sizeof(T)));
    if (!larger)
      return false;
    if (size > 0)
      __builtin_memcpy(static_cast<void *>(larger),
                       static_cast<const void *>(data), size * sizeof(T));
    data = larger;
    capacity = room;
    return true;
  }
  bool reserve(int64_t wanted) { return wanted <= capacity || grow(wanted); }
  /// New elements have any content.
  bool resize(int64_t wanted) {
    if (!reserve(wanted))
      return false;
    size = wanted;
    return true;
  }
  void push(T value) {
    if (reserve(size + 1))
      data[size++] = value;
  }
  void append(const void *values, int64_t count) {
    if (count <= 0 || !reserve(size + count))
      return;
    __builtin_memcpy(data + size, values, count * sizeof(T));
    size += count;
  }
  void erase(int64_t from, int64_t to) {
    if (to < size)
      __builtin_memmove(data + from, data + to, (size - to) * sizeof(T));
    size -= to - from;
  }
  T &operator[](int64_t index) const { return data[index]; }
  T *begin() const { return data; }
  T *end() const { return data + size; }

  Arena *arena;
  T *data = nullptr;
  int64_t size = 0, capacity = 0;
};

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_ARENA_H
