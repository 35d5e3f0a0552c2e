//===- Context.cpp - One sequence, and what it can go back to -------------===//

#include "qfuse/Runtime/Context.h"

namespace qfuse::runtime {

int64_t countTokenBytes() {
  int64_t bytes = countSlotBytes();
  for (int64_t group = 0; group < getLanguage().groupCount; ++group)
    bytes += getLanguage().groups[group].pageBytes() / kPageTokens;
  return bytes;
}

static bool slides(int64_t group) {
  return getLanguage().groups[group].window != INT32_MAX;
}

/// Whether a token in a slot from `lowest` to `highest` would see the page.
static bool isSeen(int64_t page, int64_t group, int64_t lowest,
                   int64_t highest) {
  int64_t first = page * kPageTokens;
  return first < highest &&
         first + kPageTokens + getLanguage().groups[group].window > lowest + 1;
}

static bool isSeenFromMark(const Sequence &sequence, int64_t page,
                           int64_t group, int64_t highest) {
  for (int64_t index = 0; index < sequence.markCount; ++index)
    if (int64_t length = sequence.marks[index].length;
        length <= highest && isSeen(page, group, length, length))
      return true;
  return false;
}

bool Sequence::needs(int64_t page, int64_t group) const {
  return turning != kLost && (isSeen(page, group, floor, length) ||
                              isSeenFromMark(*this, page, group, length));
}

static Sequence::Mark *findMark(const Sequence &sequence, int64_t length) {
  for (int64_t index = 0; index < sequence.markCount; ++index)
    if (sequence.marks[index].length == length)
      return &sequence.marks[index];
  return nullptr;
}

int64_t Context::findFloor(int64_t newLength) const {
  for (int64_t group = 0; group < getLanguage().groupCount; ++group)
    if (slides(group) && newLength - rewindLimit > floor)
      return newLength - rewindLimit;
  return floor;
}

void Context::releaseUnneeded() {
  for (int64_t group = 0; group < getLanguage().groupCount; ++group) {
    int64_t first = slides(group) ? 0 : countPages(goal);
    for (int64_t page = first; page < pageCount; ++page) {
      uint8_t *&held = getPage(page, group);
      if (!held || needs(page, group) ||
          (isInCall && (isSeen(page, group, findFloor(reached), goal) ||
                        isSeenFromMark(*this, page, group, reached))))
        continue;
      cache->getPool(group).release(held);
      held = nullptr;
    }
  }
  if (countPages(goal) < pageCount)
    pageCount = countPages(goal);
}

/// The context must be able to reach that length.
void Context::truncate(int64_t newLength) {
  if (newLength != length) {
    cache->releaseState(state);
    Mark *mark = findMark(*this, newLength);
    state = Cache::shareState(mark ? mark->state : cache->zeros);
  }
  for (int64_t index = markCount; index-- > 0;) {
    if (marks[index].length <= newLength)
      continue;
    cache->releaseState(marks[index].state);
    marks[index] = marks[--markCount];
  }
  length = goal = newLength;
  floor = floor < length ? floor : length;
  releaseUnneeded();
}

//===----------------------------------------------------------------------===//
// Appending
//===----------------------------------------------------------------------===//

qfuse_status Context::checkRoom(int64_t used, int64_t more) const {
  if (more <= capacity - used)
    return QFUSE_OK;
  return fail(QFUSE_CONTEXT_FULL, "the context has room for ",
              Number(capacity - used).text(), " of its ",
              Number(capacity).text(), " tokens, and not for ",
              Number(more).text());
}

static qfuse_status refuseFullCache(const Cache &cache) {
  return fail(QFUSE_CONTEXT_FULL, "the cache of ",
              Number(cache.maxTokens).text(),
              " tokens is full; it gives each context whole pages of 64");
}

/// Makes the slots up to `end` writable. A group that frees nothing on the way
/// gets the whole call's pages at once.
qfuse_status Context::reserve(int64_t end) {
  for (int64_t group = 0; group < getLanguage().groupCount; ++group) {
    PagePool &pool = cache->getPool(group);
    int64_t last = slides(group) && rewindLimit < kMaxTokens ? end : goal;
    for (int64_t page = reached / kPageTokens;
         reached < last && page < countPages(last); ++page) {
      uint8_t *&held = getPage(page, group);
      if (held && pool.usersOf(held) == 1)
        continue;
      uint8_t *own = pool.take();
      if (!own)
        return refuseFullCache(*cache);
      if (held) {
        qfuse_status status =
            cache->copyPage(group, own, held, reached % kPageTokens);
        pool.release(status == QFUSE_OK ? held : own);
        if (status != QFUSE_OK)
          return status;
      }
      held = own;
      pageCount = page < pageCount ? pageCount : page + 1;
    }
  }
  return QFUSE_OK;
}

qfuse_status Context::begin(int64_t count) {
  Lock lock(cache->turn);
  isInCall = true;
  reached = length;
  goal = length + count;
  latestState = Cache::shareState(state);
  return reserve(reached);
}

qfuse_status Context::advance(int64_t count, Batch::Row *rows) {
  Lock lock(cache->turn);
  if (reached != length)
    releaseUnneeded();
  if (qfuse_status status = reserve(reached + count))
    return status;
  for (Batch::Row *row = rows; row < rows + count; ++row) {
    row->stateIn = latestState ? latestState->floats.data : nullptr;
    if (Cache::isShared(latestState)) {
      State *own = cache->takeState();
      if (!own)
        return QFUSE_NO_RESOURCES;
      cache->releaseState(latestState);
      latestState = own;
    }
    row->stateOut = latestState ? latestState->floats.data : nullptr;
    if (Mark *mark = findMark(*this, ++reached))
      mark->state = Cache::shareState(latestState);
  }
  return QFUSE_OK;
}

void Context::end(bool commits) {
  Lock lock(cache->turn);
  cache->releaseState(commits ? state : latestState);
  if (commits) {
    state = latestState;
    length = goal;
    floor = findFloor(length);
  }
  for (Mark *mark = marks; mark < marks + markCount; ++mark) {
    if (mark->length <= length)
      continue;
    cache->releaseState(mark->state);
    mark->state = nullptr;
  }
  isInCall = false;
  goal = length;
  releaseUnneeded();
}

//===----------------------------------------------------------------------===//
// Copying
//===----------------------------------------------------------------------===//

/// Whether `from` fits once `to` has given up the pages that it alone holds.
static bool fitsCache(const Context &to, const Sequence &from) {
  for (int64_t group = 0; group < getLanguage().groupCount; ++group) {
    PagePool &pool = to.cache->getPool(group);
    int64_t room = pool.countFree();
    for (int64_t page = 0; page < to.pageCount; ++page)
      if (uint8_t *held = to.getPage(page, group))
        room += pool.usersOf(held) == 1;
    for (int64_t page = 0; page < countPages(from.length); ++page)
      room -= from.getPage(page, group) != nullptr;
    if (room < 0)
      return false;
  }
  return true;
}

qfuse_status Context::assign(const Sequence &from, bool shares) {
  if (qfuse_status status = checkRoom(0, from.length))
    return status;
  Lock lock(cache->turn);
  if (!shares && !fitsCache(*this, from))
    return refuseFullCache(*cache);
  // The marks' states, and last the sequence's own.
  State *states[kMaxMarks + 1];
  for (int64_t index = 0; index <= from.markCount; ++index) {
    State *given =
        index < from.markCount ? from.marks[index].state : from.state;
    if (shares || !given) {
      states[index] = Cache::shareState(given);
      continue;
    }
    states[index] = cache->takeState();
    qfuse_status status =
        states[index]
            ? copyContent(*cache->model->backend, states[index]->floats.data,
                          given->floats.data, getLanguage().stateBytes)
            : QFUSE_NO_RESOURCES;
    if (status == QFUSE_OK)
      continue;
    for (; index >= 0; --index)
      cache->releaseState(states[index]);
    return status;
  }

  truncate(0);
  cache->releaseState(state);
  length = goal = from.length;
  floor = from.floor;
  state = states[from.markCount];
  for (markCount = 0; markCount < from.markCount; ++markCount)
    marks[markCount] = {from.marks[markCount].length, states[markCount]};
  __builtin_memcpy(following, from.following, 4 * length);
  __builtin_memcpy(visible, from.visible, length);
  if (getLanguage().longFrom != 0)
    __builtin_memcpy(tokens, from.tokens, 4 * length);
  turning = from.turning;
  qfuse_status status = QFUSE_OK;
  for (pageCount = 0; pageCount < countPages(length); ++pageCount) {
    for (int64_t group = 0; group < getLanguage().groupCount; ++group) {
      uint8_t *given = from.getPage(pageCount, group);
      if (!given)
        continue;
      PagePool &pool = cache->getPool(group);
      uint8_t *own = getPage(pageCount, group) = shares ? given : pool.take();
      if (shares)
        ++pool.usersOf(own);
      else if (status == QFUSE_OK)
        status = cache->copyPage(group, own, given,
                                 length - pageCount * kPageTokens);
    }
  }
  if (status != QFUSE_OK)
    truncate(0);
  return status;
}

qfuse_status copyContext(qfuse_context *target, const qfuse_context *source) {
  auto &to = *static_cast<Context *>(target);
  const auto &from = *static_cast<const Context *>(source);
  if (source->functions != target->functions ||
      from.cache->model != to.cache->model)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_context_copy: the contexts belong to different models");
  if (qfuse_status status =
          checkSameAdapter(QFUSE_INVALID_ARGUMENT, "qfuse_context_copy",
                           to.adapter, from.length ? from.adapter : to.adapter))
    return status;
  return &to == &from ? QFUSE_OK : to.assign(from, to.cache == from.cache);
}

//===----------------------------------------------------------------------===//
// Going back
//===----------------------------------------------------------------------===//

int64_t findReach(const qfuse_context *handle, int64_t length) {
  const auto &context = *static_cast<const Context *>(handle);
  if (length >= context.length)
    return context.length;
  if (!context.state && length >= context.floor)
    return length;
  int64_t best = 0;
  for (int64_t index = 0; index < context.markCount; ++index)
    if (int64_t own = context.marks[index].length; best < own && own <= length)
      best = own;
  return best;
}

static qfuse_status checkReach(const Context &context, int64_t length,
                               const char *action) {
  if (length >= 0 && findReach(&context, length) == length)
    return QFUSE_OK;
  const char *reason = "";
  if (length >= 0 && length < context.length)
    reason = context.state ? ": its recurrent state is kept only where "
                             "qfuse_context_mark was called at the time"
                           : ": qfuse_context_limit_rewind has given that up";
  return fail(QFUSE_INVALID_ARGUMENT, "cannot ", action, " a context of ",
              Number(context.length).text(), " tokens to ",
              Number(length).text(), reason);
}

qfuse_status rewindContext(qfuse_context *handle, int64_t length) {
  auto &context = *static_cast<Context *>(handle);
  if (qfuse_status status = checkReach(context, length, "rewind"))
    return status;
  Lock lock(context.cache->turn);
  context.truncate(length);
  return QFUSE_OK;
}

qfuse_status markContext(qfuse_context *handle, int64_t length) {
  auto &context = *static_cast<Context *>(handle);
  if (length == 0 || findMark(context, length))
    return QFUSE_OK;
  if (length < context.length)
    if (qfuse_status status =
            checkReach(context, length, "mark a way back from"))
      return status;
  if (context.markCount == kMaxMarks)
    return fail(QFUSE_INVALID_ARGUMENT, "a context has at most ",
                Number(kMaxMarks).text(), " marks");
  Lock lock(context.cache->turn);
  context.marks[context.markCount++] = {
      length,
      length == context.length ? Cache::shareState(context.state) : nullptr};
  return QFUSE_OK;
}

qfuse_status unmarkContext(qfuse_context *handle, int64_t length) {
  auto &context = *static_cast<Context *>(handle);
  if (Sequence::Mark *mark = findMark(context, length)) {
    Lock lock(context.cache->turn);
    context.cache->releaseState(mark->state);
    *mark = context.marks[--context.markCount];
    context.releaseUnneeded();
  }
  return QFUSE_OK;
}

qfuse_status limitRewind(qfuse_context *handle, int64_t tokens) {
  if (tokens < 0)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_context_limit_rewind: a negative count");
  auto &context = *static_cast<Context *>(handle);
  context.rewindLimit = tokens;
  // A call of no tokens applies the limit.
  qfuse_status status = context.begin(0);
  context.end(/*commits=*/true);
  return status;
}

//===----------------------------------------------------------------------===//
// Creating and destroying
//===----------------------------------------------------------------------===//

qfuse_status createSizedContext(qfuse_cache *handle, int64_t maxTokens,
                                qfuse_context **result) {
  if (maxTokens < 1 || maxTokens > kMaxTokens)
    return fail(QFUSE_INVALID_ARGUMENT, "max_tokens must be from 1 to ",
                Number(kMaxTokens).text());
  auto &cache = *static_cast<Cache *>(handle);
  int64_t pages = countPages(maxTokens), slots = pages * kPageTokens,
          entries = pages * getLanguage().groupCount;
  Pages memory =
      allocatePages(sizeof(Context) + kMaxMarks * sizeof(Sequence::Mark) +
                    entries * sizeof(uint8_t *) + slots * countSlotBytes());
  Lock lock(cache.turn);
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "no memory for a context");
  if (!cache.addContext()) {
    releasePages(memory);
    return QFUSE_NO_RESOURCES;
  }
  auto &context = *reinterpret_cast<Context *>(memory.data);
  context.functions = cache.functions;
  context.marks = reinterpret_cast<Sequence::Mark *>(&context + 1);
  context.pages = reinterpret_cast<uint8_t **>(context.marks + kMaxMarks);
  context.following = reinterpret_cast<int32_t *>(context.pages + entries);
  context.visible = reinterpret_cast<uint8_t *>(context.following + slots);
  context.tokens = reinterpret_cast<int32_t *>(context.visible + slots);
  context.state = Cache::shareState(cache.zeros);
  context.memory = memory;
  context.cache = &cache;
  context.capacity = maxTokens;
  context.rewindLimit = kMaxTokens;
  context.adapter = getLanguage().adapterCount > 0;
  *result = &context;
  return QFUSE_OK;
}

qfuse_status createContextIn(qfuse_cache *cache, qfuse_context **result) {
  return createSizedContext(cache, static_cast<Cache *>(cache)->maxTokens,
                            result);
}

qfuse_status createContext(qfuse_model *model, int64_t maxTokens,
                           qfuse_context **result) {
  qfuse_cache *cache = nullptr;
  if (qfuse_status status = createCache(model, maxTokens, &cache))
    return status;
  qfuse_status status = createContextIn(cache, result);
  destroyCache(cache);
  return status;
}

void destroyContext(qfuse_context *handle) {
  auto &context = *static_cast<Context *>(handle);
  {
    Lock lock(context.cache->turn);
    context.truncate(0);
    context.cache->releaseState(context.state);
  }
  destroyCache(context.cache);
  releasePages(context.memory);
}

int64_t countTokens(const qfuse_context *context) {
  return static_cast<const Context *>(context)->length;
}

int64_t countBytes(const qfuse_context *handle) {
  const auto &context = *static_cast<const Context *>(handle);
  int64_t slots = countPages(context.capacity) * kPageTokens;
  return int64_t(context.memory.size) + 2 * getLanguage().stateBytes +
         slots * (countTokenBytes() - countSlotBytes());
}

} // namespace qfuse::runtime
