//===- Policy.cpp - The --set, --only, --budget and --layer flags ---------===//

#include "qfuse/Import/Import.h"

#include "qfuse/Support/Names.h"
#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static Expected<Rule> startRule(RuleAction action, StringRef flag,
                                StringRef pattern) {
  if (Error error = Regex::compile(pattern).takeError())
    return fail("{0}: {1}\nnote: any text is '.*', not '*'", flag,
                toString(std::move(error)));
  return Rule{.action = action,
              .origin = flag.str(),
              .entry = pattern.str(),
              .pattern = pattern.str(),
              .strength = Strength::Override};
}

static std::optional<int64_t> parseSize(StringRef text, int64_t max) {
  int64_t size = 0;
  if (text.trim().getAsInteger(10, size) || size < 1 || size > max)
    return std::nullopt;
  return size;
}

static bool parseSide(StringRef key, StringRef value, Sides &sides) {
  if (key == "rank")
    return (sides.rank = parseSize(value, kMaxRank).value_or(0)) != 0;
  if (key == "rotation")
    return (sides.rotation = parseSize(value, kMaxRotation).value_or(0)) != 0;
  sides.factor |= key == "factor";
  sides.order |= key == "order";
  sides.gains |= key == "gains";
  return value.empty() && llvm::is_contained({"factor", "order", "gains"}, key);
}

static bool parseTable(StringRef name, Rule &rule) {
  std::optional<Table> table = Table::parse(name);
  rule.table = table.value_or(Table());
  if (rule.table.bits() != 0 && !rule.bits)
    rule.bits = rule.table.bits();
  if (!rule.table.isInteger() && !rule.offset)
    rule.offset = OffsetKind::None;
  return table && rule.table.bits() <= kMaxBits;
}

static Expected<Rule> parseOverride(StringRef text) {
  auto [pattern, fields] = text.rsplit('=');
  bool skips = fields.trim() == "skip";
  QFUSE_ASSIGN(Rule rule,
               startRule(skips ? RuleAction::Skip : RuleAction::Quantize,
                         "--set", pattern));
  if (skips)
    return rule;
  for (StringRef field : llvm::split(fields, ',')) {
    auto [key, value] = field.trim().split(':');
    bool isValid = false;
    if (key == "bits")
      isValid = (rule.bits = parseSize(value, kMaxBits)).has_value();
    else if (key == "group")
      isValid = (rule.group = value == "-1" ? kPerChannel
                                            : parseSize(value, kMaxDimension))
                    .has_value();
    else if (key == "offset")
      isValid = (rule.offset = symbolizeOffsetKind(value)).has_value();
    else if (key == "table")
      isValid = parseTable(value, rule);
    else
      isValid = parseSide(key, value,
                          rule.sides ? *rule.sides : rule.sides.emplace());
    if (!isValid)
      return fail(
          "--set '{0}': expected PATTERN=skip, or PATTERN= and any of "
          "bits:1 to 8, group:SIZE or -1, and offset:none, zero or bias\n"
          "note: there are also table:NAME, such as nf4, e2m1, fp8_e4m3 or "
          "codebook, "
          "rank:SIZE, rotation:SIZE, order, gains and factor",
          text);
  }
  if (!rule.table.isInteger() && !rule.bits)
    return fail("--set '{0}': a codebook needs its bits", text);
  return rule;
}

Expected<std::vector<Rule>> qfuse::parsePolicy(const ImportOptions &options) {
  std::vector<Rule> rules;
  // The first rule wins, and on a command line the last flag should.
  for (const std::string &text : llvm::reverse(options.overrides)) {
    QFUSE_ASSIGN(rules.emplace_back(), parseOverride(text));
  }
  for (const std::string &pattern : options.only) {
    QFUSE_ASSIGN(rules.emplace_back(),
                 startRule(RuleAction::Keep, "--only", pattern));
  }
  return rules;
}

Expected<Budget> Budget::parse(StringRef text) {
  static constexpr std::pair<StringRef, double> kUnits[] = {
      {"bpw", 1},      {"B", 1},       {"kB", 1e3},     {"MB", 1e6},
      {"GB", 1e9},     {"TB", 1e12},   {"KiB", 0x1p10}, {"MiB", 0x1p20},
      {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  auto isNumeric = [](char c) { return llvm::isDigit(c) || c == '.'; };
  StringRef unit = text.trim().drop_while(isNumeric).trim();
  if (double amount = 0;
      llvm::to_float(text.trim().take_while(isNumeric), amount))
    for (auto [name, factor] : kUnits)
      if (unit.equals_insensitive(name))
        return Budget{amount * factor, name == "bpw"};
  return fail("--budget '{0}': expected bits per weight such as 4.5bpw, or a "
              "size such as 900MB or 1.5GiB",
              text);
}

ImportOptions ImportOptions::withoutPolicy() const {
  ImportOptions plain = *this;
  if (budget)
    plain.format.clear();
  plain.config = plain.calibration = "";
  plain.overrides.clear();
  plain.budget.reset();
  plain.method.reset();
  return plain;
}

Expected<std::vector<ListedLayer>> qfuse::parseLayerFlag(StringRef flag) {
  auto [name, shape] = flag.rsplit('=');
  bool bias = shape.consume_back("+bias");
  std::optional<NameTemplate> names = NameTemplate::parse(name);
  std::optional<int64_t> n = parseSize(shape.split('x').first, kMaxDimension);
  std::optional<int64_t> k = parseSize(shape.split('x').second, kMaxDimension);
  if (name.empty() || !names || !n || !k)
    return fail("--layer '{0}': expected NAME=NxK or NAME=NxK+bias", flag);
  std::vector<ListedLayer> layers;
  layers.reserve(names->size());
  for (size_t member = 0; member < names->size(); ++member)
    layers.push_back({(*names)[member], *n, *k, bias});
  return layers;
}
