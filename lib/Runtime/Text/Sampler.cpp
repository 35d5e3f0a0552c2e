//===- Sampler.cpp - Choosing the next token ------------------------------===//

#include "qfuse/Runtime/Text/Calls.h"

namespace qfuse::text {

static constexpr float kBanned = -__builtin_inff();

namespace {
struct Candidate {
  /// First the logit, and then the weight.
  float value;
  int32_t token;
};

struct Sampler : qfuse_sampler {
  void adjust(const qfuse_draw &draw);
  void penalize(const qfuse_draw &draw);
  void keepLikeliest();
  double cutTail(double total);
  int32_t choose(float highest);
  double drawShare();

  /// Its lists point into the arena.
  qfuse_sampling settings;
  uint64_t random;
  Arena arena;
  Vector<qfuse_bias> biases{arena};
  Vector<int32_t> stopTokens{arena};
  Vector<float> logits{arena};
  /// Nonzero only during a call, for the tokens that have been penalized.
  Vector<uint8_t> isSeen{arena};
  Vector<Candidate> candidates{arena};
};
} // namespace

qfuse_status describeSampling(qfuse_model *model, qfuse_sampling *sampling) {
  if (sampling->size < sizeof(*sampling))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the sampling's size to sizeof(qfuse_sampling)");
  Tables tables;
  if (qfuse_status status = findTables(model, Needs::Nothing, tables))
    return status;
  const SamplingTables &own = tables.root.sampling;
  qfuse_model_info info = describe(model);
  *sampling = {.size = sampling->size,
               .repetition_penalty = 1,
               .top_p = 1,
               .stop_tokens = info.stop_tokens,
               .stop_token_count = info.stop_token_count};
  if (tables.all.size == 0)
    return QFUSE_OK;
  static_assert(sizeof(Bias) == sizeof(qfuse_bias));
  View<Bias> biases = tables.view(own.biases);
  View<int32_t> stops = tables.view(own.stopTokens);
  *sampling = {.size = sampling->size,
               .repetition_penalty = own.repetitionPenalty,
               .temperature = own.temperature,
               .top_k = own.topK,
               .top_p = own.topP,
               .min_p = own.minP,
               .biases = reinterpret_cast<const qfuse_bias *>(
                   biases.count > 0 ? biases.data : nullptr),
               .bias_count = biases.count,
               .stop_tokens = reinterpret_cast<const int32_t *>(stops.data),
               .stop_token_count = stops.count,
               .min_tokens = own.minTokens};
  return QFUSE_OK;
}

/// Written so that a NaN fails each test.
static const char *findBadSetting(const qfuse_sampling &s) {
  if (s.size < sizeof(s))
    return "size must be sizeof(qfuse_sampling)";
  if (!(s.repetition_penalty > 0) ||
      !__builtin_isfinite(s.repetition_penalty + s.presence_penalty +
                          s.frequency_penalty))
    return "penalties must be finite, and repetition_penalty over 0";
  if (!(s.temperature >= 0) || !__builtin_isfinite(s.temperature))
    return "temperature must be a number of 0 or more";
  auto isShare = [](float value) { return value >= 0 && value <= 1; };
  if (!isShare(s.top_p) || !isShare(s.min_p))
    return "top_p and min_p must be from 0 to 1";
  if (s.top_k < 0 || s.min_tokens < 0 || s.bias_count < 0 ||
      s.stop_token_count < 0)
    return "top_k, min_tokens and counts must be 0 or more";
  if ((s.bias_count > 0 && !s.biases) ||
      (s.stop_token_count > 0 && !s.stop_tokens))
    return "list is null";
  return nullptr;
}

qfuse_status createSampler(qfuse_model *model, const qfuse_sampling *given,
                           qfuse_sampler **result) {
  qfuse_sampling usual = {sizeof(usual)};
  if (qfuse_status status = given ? QFUSE_OK : describeSampling(model, &usual))
    return status;
  given = given ? given : &usual;
  if (const char *problem = findBadSetting(*given))
    return fail(QFUSE_INVALID_ARGUMENT, "the sampling's ", problem);
  auto *sampler = createHandle<Sampler>();
  if (!sampler)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  int64_t vocabulary = describe(model).vocabulary_size;
  sampler->settings = *given;
  sampler->random = given->seed;
  sampler->biases.append(given->biases, given->bias_count);
  sampler->stopTokens.append(given->stop_tokens, given->stop_token_count);
  sampler->logits.resize(vocabulary);
  sampler->candidates.reserve(vocabulary);
  if (sampler->isSeen.resize(vocabulary))
    __builtin_memset(sampler->isSeen.data, 0, vocabulary);
  qfuse_status status = report(sampler->arena);
  for (qfuse_bias bias : sampler->biases)
    if (bias.token < 0 || bias.token >= vocabulary || !(bias.amount < -kBanned))
      status =
          fail(QFUSE_INVALID_ARGUMENT, "the bias of token ",
               runtime::Number(bias.token).text(),
               " must be less than infinity, and within the vocabulary of ",
               runtime::Number(vocabulary).text());
  if (status == QFUSE_OK)
    *result = sampler;
  else
    destroyHandle(sampler);
  return status;
}

void destroySampler(qfuse_sampler *sampler) {
  destroyHandle(static_cast<Sampler *>(sampler));
}

void Sampler::penalize(const qfuse_draw &draw) {
  auto forEachToken = [&](int64_t count, auto use) {
    for (int64_t index = count < draw.count ? draw.count - count : 0;
         index < draw.count; ++index)
      if (uint32_t(draw.tokens[index]) < logits.size)
        use(logits[draw.tokens[index]], isSeen[draw.tokens[index]]);
  };
  float penalty = settings.repetition_penalty;
  int64_t reach = penalty != 1 ? draw.count : draw.made;
  forEachToken(reach, [&](float &logit, uint8_t &seen) {
    logit = seen ? logit : logit < 0 ? logit * penalty : logit / penalty;
    seen = 1;
  });
  forEachToken(draw.made, [&](float &logit, uint8_t &seen) {
    logit -= settings.frequency_penalty +
             (seen == 1 ? settings.presence_penalty : 0);
    seen = 2;
  });
  forEachToken(reach, [](float &, uint8_t &seen) { seen = 0; });
}

void Sampler::adjust(const qfuse_draw &draw) {
  __builtin_memcpy(logits.data, draw.logits, logits.size * sizeof(float));
  for (qfuse_bias bias : biases)
    if (!bias.only_first || draw.made == 0)
      logits[bias.token] += bias.amount;
  penalize(draw);
  for (int32_t token : stopTokens)
    if (draw.made < settings.min_tokens && uint32_t(token) < logits.size)
      logits[token] = kBanned;
  for (int64_t token = 0; draw.mask && token < logits.size; ++token)
    if (!(draw.mask[token / 32] >> token % 32 & 1))
      logits[token] = kBanned;
}

/// The first of the highest. It is -1 if any is a NaN.
static int32_t findHighest(const Vector<float> &logits) {
  constexpr int64_t kRun = 16;
  using Run = float __attribute__((vector_size(4 * kRun)));
  int32_t best = 0;
  float highest = kBanned;
  for (int64_t start = 0; start < logits.size; start += kRun) {
    int64_t end = start + kRun < logits.size ? start + kRun : logits.size;
    if (end - start == kRun) { // Most runs have nothing higher.
      Run run;
      __builtin_memcpy(&run, &logits[start], sizeof(run));
      if (__builtin_reduce_and(run <= highest))
        continue;
    }
    for (int64_t token = start; token < end; ++token) {
      if (__builtin_isnan(logits[token]))
        return -1;
      if (logits[token] > highest)
        highest = logits[best = int32_t(token)];
    }
  }
  return best;
}

/// e^x for x <= 0, within 2e-7. libm's would differ from system to system.
static float decay(float x) {
  if (!(x > -87))
    return 0;
  auto power = int32_t(x * 1.44269504F - 0.5F);
  float rest = x - power * 0.693359375F + power * 2.12194440e-4F, sum = 1;
#pragma unroll
  for (int order = 6; order > 0; --order)
    sum = 1 + sum * rest * (1.0F / order);
  return sum * __builtin_bit_cast(float, uint32_t(power + 127) << 23);
}

/// For a heap with the lowest on top. Of equals, the later token is lower.
static void siftDown(Vector<Candidate> &heap, int64_t at) {
  auto isLower = [](Candidate a, Candidate b) {
    return a.value < b.value || (a.value == b.value && a.token > b.token);
  };
  Candidate moved = heap[at];
  for (int64_t child; (child = 2 * at + 1) < heap.size; at = child) {
    child += child + 1 < heap.size && isLower(heap[child + 1], heap[child]);
    if (!isLower(heap[child], moved))
      break;
    heap[at] = heap[child];
  }
  heap[at] = moved;
}

static void makeHeap(Vector<Candidate> &heap) {
  for (int64_t at = heap.size / 2; at-- > 0;)
    siftDown(heap, at);
}

void Sampler::keepLikeliest() {
  int64_t count = settings.top_k;
  candidates.size = count > 0 && count < logits.size ? count : logits.size;
  for (int32_t token = 0; token < candidates.size; ++token)
    candidates[token] = {logits[token], token};
  if (candidates.size < logits.size)
    makeHeap(candidates);
  for (auto token = int32_t(candidates.size); token < logits.size; ++token) {
    if (logits[token] <= candidates[0].value)
      continue;
    candidates[0] = {logits[token], token};
    siftDown(candidates, 0);
  }
}

/// Drops the lightest candidates, as top-p and min-p ask. Returns the weight of
/// the rest.
double Sampler::cutTail(double total) {
  double spare = (1 - double(settings.top_p)) * total;
  auto dropBelow = [&](double limit) {
    int64_t kept = 0;
    for (Candidate candidate : candidates) {
      if (candidate.value >= limit) {
        candidates[kept++] = candidate;
        continue;
      }
      spare -= candidate.value;
      total -= candidate.value;
    }
    candidates.size = kept;
  };
  if (settings.top_p < 1) {
    // Lighter ones together weigh less than may go, so they need no order.
    for (int pass = 0; pass < 4; ++pass)
      dropBelow(spare < candidates.size ? spare / candidates.size : 1);
    for (makeHeap(candidates);
         candidates.size > 1 && candidates[0].value <= spare;
         siftDown(candidates, 0)) {
      spare -= candidates[0].value;
      total -= candidates[0].value;
      candidates[0] = candidates[--candidates.size];
    }
  }
  if (settings.min_p > 0)
    dropBelow(settings.min_p); // The likeliest weighs 1.
  return total;
}

/// From 0 up to 1, by SplitMix64.
double Sampler::drawShare() {
  uint64_t bits = random += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return double(int64_t((bits ^ bits >> 31) >> 11)) * 0x1p-53;
}

int32_t Sampler::choose(float highest) {
  keepLikeliest();
  double total = 0;
  for (Candidate &candidate : candidates)
    total += candidate.value =
        decay((candidate.value - highest) / settings.temperature);
  double left = cutTail(total) * drawShare();
  int32_t token = 0;
  for (int64_t index = 0; index < candidates.size && left >= 0; ++index) {
    left -= candidates[index].value;
    token = candidates[index].value > 0 ? candidates[index].token : token;
  }
  return token;
}

qfuse_status sample(qfuse_sampler *handle, qfuse_draw *draw) {
  Sampler &sampler = *static_cast<Sampler *>(handle);
  if (draw->size < sizeof(*draw) || !draw->logits || draw->count < 0 ||
      draw->made < 0 || (draw->count > 0 && !draw->tokens))
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_sample: a draw needs its size, logits, and counts that "
                "are 0 or more");
  sampler.adjust(*draw);
  int32_t token = findHighest(sampler.logits);
  if (token < 0 || sampler.logits[token] == -kBanned)
    return fail(QFUSE_NOT_FINITE, "qfuse_sample: the logits are not finite");
  if (sampler.logits[token] == kBanned)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_sample: every token is banned");
  draw->token = sampler.settings.temperature == 0
                    ? token
                    : sampler.choose(sampler.logits[token]);
  draw->is_stop = false;
  for (int32_t stop : sampler.stopTokens)
    draw->is_stop |= stop == draw->token;
  return QFUSE_OK;
}

} // namespace qfuse::text
