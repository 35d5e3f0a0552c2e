//===- Cache.cpp - The pages and states that contexts share ---------------===//

#include "qfuse/Runtime/Cache.h"

namespace qfuse::runtime {

static constexpr int64_t kSystemPageBytes = 4096;

void copyTokens(const PageGroup &group, uint8_t *to, const uint8_t *from,
                int64_t count) {
  const CacheLayout &layout = group.layout;
  auto copy = [&](int64_t offset, int64_t bytes) {
    __builtin_memcpy(to + offset, from + offset, bytes);
  };
  if (count >= kPageTokens)
    return copy(0, group.pageBytes());
  int64_t bytes = count * layout.elementBytes;
  for (int64_t at = 0; at < group.pageBytes(); at += layout.pieceBytes()) {
    for (int64_t line = 0; line < layout.headSize; ++line)
      copy(at + line * kPageTokens * layout.elementBytes, bytes);
    copy(at + layout.valuesOffset(), layout.headSize * bytes);
    if (!layout.hasScales())
      continue;
    copy(at + layout.keyScalesOffset(), 4 * count);
    copy(at + layout.valueScalesOffset(), 4 * count);
  }
}

uint8_t *PagePool::take() {
  if (countFree() == 0)
    return nullptr;
  int64_t number = freedCount != 0 ? freed[--freedCount] : touched++;
  users[number] = 1;
  return pages + number * pageBytes;
}

void PagePool::release(const uint8_t *page) {
  if (int32_t &count = usersOf(page); --count == 0)
    freed[freedCount++] = int32_t(&count - users);
}

//===----------------------------------------------------------------------===//
// Recurrent states
//===----------------------------------------------------------------------===//

static StateHeader &getHeader(uint8_t *state) {
  return reinterpret_cast<StateHeader *>(state)[-1];
}

static bool addSpareState(Cache &cache) {
  Pages memory = allocatePages(sizeof(StateHeader) + getLanguage().stateBytes);
  if (!memory.data)
    return false;
  auto *header = reinterpret_cast<StateHeader *>(memory.data);
  *header = {memory, cache.spare};
  cache.spare = header;
  ++cache.stateCount;
  return true;
}

bool Cache::addContext() {
  while (zeros && stateCount <= 2 * __atomic_load_n(&users, __ATOMIC_RELAXED))
    if (!addSpareState(*this))
      return false;
  __atomic_add_fetch(&users, 1, __ATOMIC_RELAXED);
  return true;
}

uint8_t *Cache::takeState() {
  if (!spare && !addSpareState(*this))
    return nullptr;
  StateHeader *header = spare;
  spare = header->nextSpare;
  header->users = 1;
  ++usedStates;
  return reinterpret_cast<uint8_t *>(header + 1);
}

uint8_t *Cache::shareState(uint8_t *state) {
  if (state)
    ++getHeader(state).users;
  return state;
}

void Cache::releaseState(uint8_t *state) {
  if (!state || --getHeader(state).users != 0)
    return;
  getHeader(state).nextSpare = spare;
  spare = &getHeader(state);
  --usedStates;
}

bool Cache::isShared(uint8_t *state) {
  return state && getHeader(state).users > 1;
}

//===----------------------------------------------------------------------===//
// The C API
//===----------------------------------------------------------------------===//

qfuse_status createCache(qfuse_model *model, int64_t maxTokens,
                         qfuse_cache **result) {
  if (qfuse_status status = requireLanguage())
    return status;
  if (maxTokens < 1 || maxTokens > kMaxTokens)
    return fail(QFUSE_INVALID_ARGUMENT, "max_tokens must be from 1 to ",
                Number(kMaxTokens).text());
  const LanguageTables &tables = getLanguage();
  int64_t pages = countPages(maxTokens);
  auto head = int64_t(sizeof(Cache) +
                      tables.groupCount *
                          (sizeof(PagePool) + 2 * sizeof(int32_t) * pages));
  head += -head & (kSystemPageBytes - 1);
  int64_t size = head;
  for (int64_t group = 0; group < tables.groupCount; ++group)
    size += pages * tables.groups[group].pageBytes();
  Pages memory = allocatePages(size);
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "no memory for a cache of ",
                Number(size).text(), " bytes");

  auto *cache = reinterpret_cast<Cache *>(memory.data);
  *cache = {{model->functions}, memory, static_cast<Model *>(model), maxTokens};
  cache->users = 1;
  auto *counts =
      reinterpret_cast<int32_t *>(&cache->getPool(tables.groupCount));
  uint8_t *next = memory.data + head;
  for (int64_t group = 0; group < tables.groupCount; ++group) {
    int64_t pageBytes = tables.groups[group].pageBytes();
    cache->getPool(group) = {next, pageBytes, pages, counts, counts + pages};
    counts += 2 * pages;
    next += pages * pageBytes;
  }
  cache->zeros = tables.stateBytes != 0 ? cache->takeState() : nullptr;
  if (tables.stateBytes != 0 && !cache->zeros) {
    releasePages(memory);
    return fail(QFUSE_NO_RESOURCES, "no memory for a recurrent state");
  }
  *result = cache;
  return QFUSE_OK;
}

void destroyCache(qfuse_cache *handle) {
  auto &cache = *static_cast<Cache *>(handle);
  // Not under the lock, whose release would touch what another thread may free.
  if (__atomic_sub_fetch(&cache.users, 1, __ATOMIC_ACQ_REL) != 0)
    return;
  cache.releaseState(cache.zeros);
  while (StateHeader *header = cache.spare) {
    cache.spare = header->nextSpare;
    releasePages(header->memory);
  }
  releasePages(cache.memory);
}

qfuse_status describeCache(qfuse_cache *handle, qfuse_cache_info *info) {
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the cache info's size to sizeof(qfuse_cache_info)");
  auto &cache = *static_cast<Cache *>(handle);
  Lock lock(cache.turn);
  int64_t pages = countPages(cache.maxTokens), free = pages;
  int64_t bytes = (cache.usedStates - 1) * getLanguage().stateBytes;
  for (int64_t group = 0; group < getLanguage().groupCount; ++group) {
    const PagePool &pool = cache.getPool(group);
    free = pool.countFree() < free ? pool.countFree() : free;
    bytes += (pages - pool.countFree()) * pool.pageBytes;
  }
  *info = {info->size, pages * kPageTokens, free * kPageTokens, bytes};
  return QFUSE_OK;
}

} // namespace qfuse::runtime
