//===- Json.cpp - Strict JSON, within limits ------------------------------===//

#include "qfuse/Checkpoint/Json.h"

#include "qfuse/Support/Limits.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

#include <cmath>

using namespace qfuse;

/// What people and their editors do to JSON. The parser stopped at `place`.
static StringRef explainSyntax(StringRef text, size_t place) {
  StringRef before = text.take_front(place);
  if (before.consume_back("}") || before.consume_back("]"))
    if (before.rtrim().ends_with(","))
      return "\nnote: JSON allows no trailing comma";
  StringRef line =
      text.substr(text.rfind('\n', place - 1) + 1).split('\n').first;
  if (line.contains("\u201C") || line.contains("\u201D"))
    return "\nnote: that line has curly quotes, and JSON needs straight ones";
  if (line.contains("\u00A0"))
    return "\nnote: that line has no-break spaces, and JSON needs plain ones";
  return "";
}

namespace {

/// In the place of the library's own builder, which accepts any depth and
/// repeated keys, and for a Json searches all keys to add one.
template <typename Dom>
struct Builder : nlohmann::json_sax<Dom> {
  using Take = llvm::function_ref<Error(std::string key, const Dom &value)>;

  /// With `take`, the members of the outermost object go there instead.
  Builder(StringRef text, const Twine &origin, Take take = nullptr)
      : text(text), origin(origin.str()), take(take) {}

  Expected<Dom> parseObject() && {
    if (!llvm::json::isUTF8(text) || text.contains('\0'))
      stop("not UTF-8 text");
    else if (Dom::sax_parse(text.begin(), text.end(), this) &&
             !root.is_object())
      stop(formatv("expected a JSON object, found {0}", root.type_name()));
    if (problem)
      return std::move(*problem);
    return std::move(root);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string &) override {
    return add(value);
  }
  bool string(std::string &value) override { return add(value); }
  bool binary(typename Dom::binary_t &) override { return false; }
  bool start_object(size_t) override { return enter(Dom::object()); }
  bool start_array(size_t) override { return enter(Dom::array()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string &name) override {
    open.back().key = name;
    return open.back().keys.insert(name).second ||
           stop(formatv("key '{0}' appears twice", name));
  }

  bool parse_error(size_t place, const std::string &,
                   const typename Dom::exception &error) override {
    StringRef why = StringRef(error.what()).split("] ").second;
    why.consume_front("parse error ");
    return stop("not valid JSON " + why.take_front(300) +
                explainSyntax(text, place));
  }

  bool add(Dom value) {
    if (take && open.size() == 1 && open.back().value.is_object())
      return proceedUnless(take(std::move(open.back().key), value));
    if (open.empty())
      root = std::move(value);
    else
      open.back().members.emplace_back(std::move(open.back().key),
                                       std::move(value));
    return true;
  }

  bool enter(Dom empty) {
    open.push_back({std::move(empty)});
    return open.size() <= kMaxJsonDepth ||
           stop(formatv("nested more than {0} deep", kMaxJsonDepth));
  }

  bool leave() {
    Container container = std::move(open.back());
    open.pop_back();
    auto members = std::make_move_iterator(container.members.begin());
    if (container.value.is_object())
      return add(typename Dom::object_t(
          members, members + std::ssize(container.members)));
    for (auto &[key, member] : container.members)
      container.value.push_back(std::move(member));
    return add(std::move(container.value));
  }

  bool stop(const Twine &why) {
    return proceedUnless(fail("{0}: {1}", origin, why.str()));
  }

  bool proceedUnless(Error error) {
    if (error)
      problem.emplace(std::move(error));
    return !problem;
  }

  /// An object or array whose end is still to come.
  struct Container {
    Dom value;
    std::vector<std::pair<std::string, Dom>> members;
    llvm::StringSet<> keys;
    std::string key;
  };

  StringRef text;
  std::string origin;
  Take take;
  std::vector<Container> open;
  Dom root;
  std::optional<Error> problem;
};

} // namespace

Expected<Json> qfuse::parseJson(StringRef text, const Twine &origin) {
  return Builder<Json>(text, origin).parseObject();
}

Expected<SortedJson> qfuse::parseSortedJson(StringRef text,
                                            const Twine &origin) {
  return Builder<SortedJson>(text, origin).parseObject();
}

Error qfuse::parseMembers(
    StringRef text, const Twine &origin,
    llvm::function_ref<Error(std::string, const SortedJson &)> take) {
  return Builder<SortedJson>(text, origin, take).parseObject().takeError();
}

bool qfuse::isSame(const Json &a, const Json &b) {
  SortedJson left(a), right(b);
  return left == right || left.dump() == right.dump();
}

void qfuse::printJson(const Json &value, raw_ostream &out) {
  out << value.dump(1, ' ', /*ensure_ascii=*/true,
                    Json::error_handler_t::replace)
      << "\n";
}

std::string qfuse::excerpt(const Json &value) {
  constexpr size_t kLength = 60;
  // The library would print null.
  if (value.is_number_float() && !std::isfinite(value.get<double>()))
    return std::isnan(value.get<double>()) ? "NaN" : "infinite";
  std::string text = value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kLength ? text : text.substr(0, kLength) + "...";
}
