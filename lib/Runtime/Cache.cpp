//===- Cache.cpp - The pages and states that contexts share ---------------===//

#include "qfuse/Runtime/Cache.h"

namespace qfuse::runtime {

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
    copy(at + layout.valuesOffset(), layout.valueSize * bytes);
    if (!layout.hasScales())
      continue;
    copy(at + layout.keyScalesOffset(), 4 * count);
    copy(at + layout.valueScalesOffset(), 4 * count);
  }
}

qfuse_status Cache::copyPage(int64_t group, uint8_t *to, const uint8_t *from,
                             int64_t count) const {
  const PageGroup &own = getLanguage().groups[group];
  if (hasDevice())
    return copyContent(*model->backend, to, from, own.pageBytes());
  copyTokens(own, to, from, count);
  return QFUSE_OK;
}

uint8_t *PagePool::take() {
  if (countFree() == 0)
    return nullptr;
  int64_t number = freedCount != 0 ? freed[--freedCount] : touched++;
  users[number] = 1;
  return pages.data + number * pageBytes;
}

void PagePool::release(const uint8_t *page) {
  if (int32_t &count = usersOf(page); --count == 0)
    freed[freedCount++] = int32_t(&count - users);
}

//===----------------------------------------------------------------------===//
// Recurrent states
//===----------------------------------------------------------------------===//

static bool addSpareState(Cache &cache) {
  Pages memory = allocatePages(sizeof(State)), floats;
  if (!memory.data) {
    fail(QFUSE_NO_RESOURCES, "no memory for a recurrent state");
    return false;
  }
  if (allocateContent(*cache.model->backend, 1, getLanguage().stateBytes,
                      floats)) {
    releasePages(memory);
    return false;
  }
  auto *state = reinterpret_cast<State *>(memory.data);
  *state = {floats, memory, cache.spare};
  cache.spare = state;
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

State *Cache::takeState() {
  if (!spare && !addSpareState(*this))
    return nullptr;
  State *state = spare;
  spare = state->nextSpare;
  state->users = 1;
  ++usedStates;
  return state;
}

State *Cache::shareState(State *state) {
  if (state)
    ++state->users;
  return state;
}

void Cache::releaseState(State *state) {
  if (!state || --state->users != 0)
    return;
  state->nextSpare = spare;
  spare = state;
  --usedStates;
}

bool Cache::isShared(const State *state) { return state && state->users > 1; }

static qfuse_status makeZeros(Cache &cache) {
  int64_t size = getLanguage().stateBytes;
  cache.zeros = cache.takeState();
  if (!cache.zeros)
    return QFUSE_NO_RESOURCES;
  // The host's new pages are zeros already.
  if (!hasDevice())
    return QFUSE_OK;
  Pages zeros = allocatePages(size);
  qfuse_status status =
      zeros.data ? copyContent(*cache.model->backend, cache.zeros->floats.data,
                               zeros.data, size)
                 : fail(QFUSE_NO_RESOURCES, "out of memory");
  releasePages(zeros);
  return status;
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
  Pages memory = allocatePages(
      sizeof(Cache) +
      tables.groupCount * (sizeof(PagePool) + 2 * sizeof(int32_t) * pages));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");

  auto *cache = reinterpret_cast<Cache *>(memory.data);
  *cache = {{model->functions}, memory, static_cast<Model *>(model), maxTokens};
  cache->users = 1;
  auto *counts =
      reinterpret_cast<int32_t *>(&cache->getPool(tables.groupCount));
  qfuse_status status = QFUSE_OK;
  for (int64_t group = 0; status == QFUSE_OK && group < tables.groupCount;
       ++group) {
    PagePool &pool = cache->getPool(group);
    pool = {
        {}, tables.groups[group].pageBytes(), pages, counts, counts + pages};
    counts += 2 * pages;
    status = allocateContent(*cache->model->backend, pages, pool.pageBytes,
                             pool.pages);
  }
  if (status == QFUSE_OK && tables.stateBytes != 0)
    status = makeZeros(*cache);
  if (status == QFUSE_OK)
    *result = cache;
  else
    destroyCache(cache);
  return status;
}

void destroyCache(qfuse_cache *handle) {
  auto &cache = *static_cast<Cache *>(handle);
  // Not under the lock, whose release would touch what another thread may free.
  if (__atomic_sub_fetch(&cache.users, 1, __ATOMIC_ACQ_REL) != 0)
    return;
  cache.releaseState(cache.zeros);
  Backend &backend = *cache.model->backend;
  while (State *state = cache.spare) {
    cache.spare = state->nextSpare;
    releaseContent(backend, state->floats);
    releasePages(state->memory);
  }
  for (int64_t group = 0; group < getLanguage().groupCount; ++group)
    releaseContent(backend, cache.getPool(group).pages);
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
