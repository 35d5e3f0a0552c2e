//===- Regex.cpp - PCRE2 regular expressions ------------------------------===//

#include "qfuse/Support/Regex.h"

#include "qfuse/Support/Limits.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

using namespace qfuse;

struct Regex::Compiled {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code;
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> scratch;
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)>
      context;
};

/// Called before each item of a pattern. PCRE2's own limit starts afresh at
/// each place in the subject, and does not tell how much of it was used.
static int countStep(pcre2_callout_block *, void *steps) {
  return ++*static_cast<int64_t *>(steps) > kMaxSearchSteps
             ? PCRE2_ERROR_CALLOUT
             : 0;
}

static std::string describe(int code) {
  PCRE2_UCHAR text[256];
  pcre2_get_error_message(code, text, sizeof(text));
  return reinterpret_cast<const char *>(text);
}

Expected<Regex> Regex::compile(StringRef text) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  std::string owned = text.str(); // PCRE2 refuses a null pointer, even empty.
  pcre2_code *code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(owned.data()), owned.size(),
                    PCRE2_AUTO_CALLOUT, &error, &offset, nullptr);
  if (error == PCRE2_ERROR_PATTERN_TOO_LARGE)
    return fail("the regular expression '{0}...' is too long\nnote: split it "
                "into several",
                text.take_front(60));
  if (!code)
    return fail("'{0}' is not a regular expression: {1}", text,
                describe(error));
  return Regex(std::make_shared<Compiled>(Compiled{
      {code, pcre2_code_free},
      {pcre2_match_data_create(1, nullptr), pcre2_match_data_free},
      {pcre2_match_context_create(nullptr), pcre2_match_context_free}}));
}

bool Regex::matchesBuiltIn(StringRef pattern, StringRef subject) {
  // A search writes to the pattern's scratch, so threads cannot share one.
  thread_local llvm::StringMap<Regex> cache;
  auto found = cache.find(pattern);
  if (found == cache.end())
    found = cache.try_emplace(pattern, cantFail(compile(pattern))).first;
  return llvm::expectedToOptional(found->second.search(subject))
      .value_or(false);
}

std::string Regex::quote(StringRef text) { return llvm::Regex::escape(text); }

Expected<bool> Regex::search(StringRef subject, int64_t *totalSteps) const {
  constexpr int64_t kStepsToStart = 8;
  int64_t steps = kStepsToStart;
  pcre2_set_callout(compiled->context.get(), countStep, &steps);
  int result = pcre2_match(compiled->code.get(), subject.bytes_begin(),
                           subject.size(), /*startoffset=*/0, /*options=*/0,
                           compiled->scratch.get(), compiled->context.get());
  if (totalSteps)
    *totalSteps += steps;
  if (result == PCRE2_ERROR_CALLOUT)
    return fail("takes over {0:N} steps on '{1}'", kMaxSearchSteps, subject);
  if (result < 0 && result != PCRE2_ERROR_NOMATCH)
    return fail("cannot match against '{0}': {1}", subject, describe(result));
  return result >= 0;
}
