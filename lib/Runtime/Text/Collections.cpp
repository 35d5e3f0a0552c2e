//===- Collections.cpp - The filters of lists and dictionaries ------------===//

#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

using enum Kind;

Value Values::join(Value items, Value separator) {
  Vector<Char> chars(arena);
  for (int64_t at = 0; at < items.size && !arena.problem; ++at) {
    if (at > 0)
      print(separator, chars);
    print(items.items[at], chars);
  }
  return makeString(chars);
}

/// What a filter's `attribute`, such as "function.name", leads to.
Value Values::follow(Value item, Value path, Value fallback) {
  if (path.is(None))
    return item;
  if (!path.is(String))
    return getItem(item, path);
  Value keys = split(path, makeString("."), -1, /*isFromEnd=*/false);
  for (int64_t at = 0; at < keys.size; ++at) {
    Value key = keys.items[at];
    bool isIndex = key.size > 0 && codeOf(key.chars[0]) - '0' <= 9;
    item = getItem(item, isIndex ? toNumber(key, Integer, key) : key);
    if (item.is(Undefined) && !fallback.is(Undefined, None))
      item = fallback;
  }
  return item;
}

Value Values::listKeys(Value items, Value path, bool keepsCase) {
  Vector<Value> keys(arena);
  for (int64_t at = 0; at < items.size && arena.spend(1); ++at) {
    Value key = follow(items.items[at], path);
    keys.push(keepsCase || !key.is(String) ? key
                                           : changeCase(Builtin::Lower, key));
  }
  return collect(keys);
}

/// Stable. It inserts each item where a binary search says.
Value Values::sort(Value items, Value keys, bool reverses) {
  Vector<int32_t> order(arena);
  for (int32_t next = 0;
       next < keys.size && arena.spend(next / 64) && order.resize(next + 1);
       ++next) {
    int32_t low = 0;
    for (int32_t high = next; low < high;) {
      int32_t middle = (low + high) / 2;
      Value own = keys.items[next], other = keys.items[order[middle]];
      if (!areEqual(own, other) && compare(own, other) == (reverses ? 1 : -1))
        high = middle;
      else
        low = middle + 1;
    }
    __builtin_memmove(&order[low] + 1, &order[low],
                      (next - low) * sizeof(next));
    order[low] = next;
  }
  Vector<Value> sorted(arena);
  for (int64_t at = 0; at < order.size && !arena.problem; ++at)
    sorted.push(items.items[order[at]]);
  return collect(sorted);
}

/// `part` is 0 for the keys, 1 for the values, and any other for the pairs.
Value Values::viewDict(Value dict, int64_t part) {
  Vector<Value> items(arena);
  if (!dict.is(Dict))
    refuse("a method of dictionaries", dict);
  for (int64_t at = 0; at + 1 < dict.size && arena.spend(1); at += 2)
    items.push(part == 0 || part == 1
                   ? dict.items[at + part]
                   : Value{Tuple, false, 2, {.items = dict.items + at}});
  return collect(items, Listing);
}

/// For the filters that name another. `builtin` is that one's number.
Value Values::applyWith(Value builtin, Value subject, Value arguments) {
  Descent descent(*this);
  Value all[kMaxArguments] = {subject};
  for (int at = 1;
       arguments.is(Tuple) && at <= arguments.size && at < kMaxArguments; ++at)
    all[at] = arguments.items[at - 1];
  return descent && builtin.is(Integer) ? apply(Builtin(builtin.integer), all)
                                        : subject;
}

Value Values::applyToItems(Builtin builtin, const Value *a) {
  using enum Builtin;
  bool isLazy = builtin == Select || builtin == Map || builtin == Pluck;
  // Jinja's lazy filters take any false value for no items.
  Value items = iterate(isLazy && !a[0].isTrue() ? Value() : a[0]);
  Vector<Value> results(arena), seen(arena);
  Value keys, best = builtin == Sum ? a[2] : Value(), bestKey;
  if (builtin == Sort || builtin == Extreme || builtin == Unique)
    keys = builtin == Sort ? listKeys(items, a[3], a[2].isTrue())
                           : listKeys(items, a[2], a[1].isTrue());
  switch (builtin) {
  case ToList:
    return items;
  case First:
    if (a[0].is(Generator) && items.size > 0)
      a[0].shared->items.append(items.items + 1, items.size - 1);
    return getItem(items, Value::ofInteger(0));
  case Last:
    return a[0].is(Generator) ? refuse("last", a[0])
                              : getItem(items, Value::ofInteger(-1));
  case Reverse:
    items = slice(a[0].is(String) ? a[0] : items, {None}, {None},
                  Value::ofInteger(-1));
    return a[0].is(String, Generator) ? items : share(Generator, items);
  case Join:
    return join(listKeys(items, a[2], /*keepsCase=*/true), a[1]);
  case Sort:
    return sort(items, keys, a[1].isTrue());
  case SortDict:
    items = viewDict(a[0], -1);
    keys =
        listKeys(items, Value::ofInteger(a[2].isAmong("value")), a[1].isTrue());
    return sort(items, keys, a[3].isTrue());
  default:
    break;
  }
  for (int64_t at = 0; at < items.size && arena.spend(1); ++at) {
    Value item = items.items[at];
    if (builtin == Sum) {
      best = add(best, follow(item, a[1]));
    } else if (builtin == Extreme) {
      if (at > 0 &&
          compare(keys.items[at], bestKey) != (a[3].isTrue() ? 1 : -1))
        continue;
      best = item;
      bestKey = keys.items[at];
    } else if (builtin == Unique) {
      int64_t before = seen.size;
      put(seen, keys.items[at], {});
      results.append(&item, seen.size > before);
    } else if (builtin == Select) {
      Value truth = applyWith(a[2], follow(item, a[1]), a[3]);
      results.append(&item, truth.isTrue() == a[4].isTrue());
    } else {
      results.push(builtin == Map ? applyWith(a[1], item, a[2])
                                  : follow(item, a[1], a[2]));
    }
  }
  return builtin == Sum || builtin == Extreme
             ? best
             : share(Generator, collect(results));
}

} // namespace qfuse::text
