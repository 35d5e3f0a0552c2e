//===- LayerIndex.cpp - Finding a layer by name ---------------------------===//

#include "qfuse/Runtime/LayerIndex.h"

using namespace qfuse::runtime;

/// Room for the digits of any member's number, and the terminator.
static constexpr size_t kNumberBytes = 21;

static char *append(char *out, const char *text) {
  while (*text)
    *out++ = *text++;
  return out;
}

static char *append(char *out, int64_t number) {
  if (number >= 10)
    out = append(out, number / 10);
  *out = char('0' + number % 10);
  return out + 1;
}

const LayerIndex::Layer **LayerIndex::findSlot(const char *name) const {
  uint64_t hash = 0xcbf29ce484222325; // FNV-1a
  for (const char *c = name; *c; ++c)
    hash = (hash ^ uint8_t(*c)) * 0x100000001b3;
  uint64_t slot = hash % slotCount;
  while (slots[slot] && __builtin_strcmp(slots[slot]->name, name) != 0)
    slot = (slot + 1) % slotCount;
  return &slots[slot];
}

bool LayerIndex::build(const ModelTables &tables) {
  const LayerRun *end = tables.runs + tables.runCount;
  size_t nameBytes = 0;
  for (const LayerRun *run = tables.runs; run != end; ++run) {
    count += run->count;
    nameBytes += run->count * (__builtin_strlen(run->prefix) + kNumberBytes +
                               __builtin_strlen(run->suffix));
  }
  slotCount = 2 * count + 1;
  memory = allocatePages(count * sizeof(Layer) + slotCount * sizeof(void *) +
                         nameBytes);
  if (!memory.data)
    return false;
  layers = reinterpret_cast<Layer *>(memory.data);
  slots = reinterpret_cast<const Layer **>(layers + count);
  auto *text = reinterpret_cast<char *>(slots + slotCount);

  Layer *layer = layers;
  for (const LayerRun *run = tables.runs; run != end; ++run) {
    for (int64_t member = 0; member < run->count; ++member, ++layer) {
      *layer = {text, run, run->offset + member * run->stride};
      text = append(text, run->prefix);
      if (run->firstNumber >= 0)
        text = append(text, run->firstNumber + member);
      text = append(text, run->suffix) + 1; // The pages are zeroed.
      *findSlot(layer->name) = layer;
    }
  }
  return true;
}
