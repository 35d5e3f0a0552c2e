//===- Builtins.cpp - Jinja's filters, tests and functions ----------------===//

#include "qfuse/Text/Template.h"

#include "llvm/ADT/StringExtras.h"

namespace qfuse::text {

using Code = TemplateCompiler::Code;

static ArrayRef<Signature> getSignatures() {
  using enum Builtin;
  using enum Signature::Role;
  using K = Kind;
  constexpr int32_t kSequences =
      maskOf(K::Undefined, K::String, K::List, K::Tuple, K::Numbers, K::Dict);
  // clang-format off
  static constexpr Signature kSignatures[] = {
      {Filter, "abs", Absolute},
      {Filter, "capitalize", Capitalize},
      {Filter, "count length", Length},
      {Filter, "d default", Default, R"(default_value="" boolean=false)"},
      {Filter, "dictsort", SortDict, R"(case_sensitive=false by="key" reverse=false)"},
      {Filter, "e escape", Escape},
      {Filter, "first", First},
      {Filter, "float", ToFloat, "default=0.0"},
      {Filter, "indent", Indent, "width=4 first=false blank=false"},
      {Filter, "int", ToInteger, "default=0"},
      {Filter, "items", Items},
      {Filter, "join", Join, R"(d="" attribute=null)"},
      {Filter, "last", Last},
      {Filter, "list", ToList},
      {Filter, "lower", Lower},
      {Filter, "max", Extreme, "case_sensitive=false attribute=null =true"},
      {Filter, "min", Extreme, "case_sensitive=false attribute=null =false"},
      {Filter, "replace", Replace, "old new count=null =true"},
      {Filter, "reverse", Reverse},
      {Filter, "safe", Safe},
      {Filter, "sort", Sort, "reverse=false case_sensitive=false attribute=null"},
      {Filter, "string", ToString},
      {Filter, "sum", Sum, "attribute=null start=0"},
      {Filter, "tojson", ToJson, "ensure_ascii=false indent=null separators=null sort_keys=false"},
      {Filter, "trim", Strip, "chars=null =3"},
      {Filter, "unique", Unique, "case_sensitive=false attribute=null"},
      {Filter, "upper", Upper},

      {Test, "defined", IsKind, "", ~maskOf(K::Undefined)},
      {Test, "undefined", IsKind, "", maskOf(K::Undefined)},
      {Test, "none", IsKind, "", maskOf(K::None)},
      {Test, "boolean", IsKind, "", maskOf(K::Bool)},
      {Test, "integer", IsKind, "", maskOf(K::Integer, K::Huge)},
      {Test, "float", IsKind, "", maskOf(K::Float)},
      {Test, "number", IsKind, "", maskOf(K::Bool, K::Integer, K::Huge, K::Float)},
      {Test, "string", IsKind, "", maskOf(K::String)},
      {Test, "mapping", IsKind, "", maskOf(K::Dict)},
      {Test, "sequence", IsKind, "", kSequences},
      {Test, "iterable", IsKind, "", kSequences | maskOf(K::Listing, K::Generator, K::Loop)},
      {Test, "callable", IsKind, "", maskOf(K::Undefined, K::Loop, K::Macro, K::Function)},
      {Test, "true", IsSame, "=true"},
      {Test, "false", IsSame, "=false"},
      {Test, "sameas", IsSame, "other"},
      {Test, "even", HasRemainder, "=2 =0"},
      {Test, "odd", HasRemainder, "=2 =1"},
      {Test, "divisibleby", HasRemainder, "num =0"},
      {Test, "== eq equalto", Equal, "other"},
      {Test, "!= ne", NotEqual, "other"},
      {Test, "< lt lessthan", Less, "other"},
      {Test, "<= le", LessOrEqual, "other"},
      {Test, "> gt greaterthan", Greater, "other"},
      {Test, ">= ge", GreaterOrEqual, "other"},
      {Test, "in", In, "seq"},

      {Method, "capitalize", Capitalize},
      {Method, "lower", Lower},
      {Method, "title", Title},
      {Method, "upper", Upper},
      {Method, "lstrip", Strip, "chars=null =1"},
      {Method, "rstrip", Strip, "chars=null =2"},
      {Method, "strip", Strip, "chars=null =3"},
      {Method, "split", Split, "sep=null maxsplit=-1 =false"},
      {Method, "rsplit", Split, "sep=null maxsplit=-1 =true"},
      {Method, "replace", Replace, "old new count=-1 =false"},
      {Method, "startswith", HasAffix, "prefix =false"},
      {Method, "endswith", HasAffix, "suffix =true"},
      {Method, "find", Find, "sub =false"},
      {Method, "rfind", Find, "sub =true"},
      {Method, "format", Format, "*"},
      {Method, "join", JoinWith, "iterable"},
      {Method, "keys", DictView, "=0"},
      {Method, "values", DictView, "=1"},
      {Method, "items", DictView, "=2"},
      {Method, "get", Get, "key default=null"},

      {Function, "range", MakeRange, "*"},
      {Function, "raise_exception", Raise, "message"},
      {Function, "strftime_now", FormatTime, "format"},
  };
  // clang-format on
  return kSignatures;
}

static bool isListed(StringRef names, StringRef name) {
  return llvm::is_contained(llvm::split(names, ' '), name);
}

const Signature *Signature::find(Role role, StringRef name) {
  for (const Signature &signature : getSignatures())
    if (signature.role == role && isListed(signature.names, name))
      return &signature;
  return nullptr;
}

bool Signature::isMissing(Role role, StringRef name) {
  static constexpr StringRef kMissing[] = {
      "attr batch center filesizeformat forceescape format groupby map pprint "
      "random "
      "reject rejectattr round select selectattr slice striptags title "
      "truncate urlencode "
      "urlize wordcount wordwrap xmlattr",
      "escaped filter lower test upper",
      "casefold center changed copy count cycle encode expandtabs format_map "
      "index "
      "isalnum isalpha isascii isdecimal isdigit islower isnumeric isspace "
      "istitle isupper "
      "ljust partition removeprefix removesuffix rindex rjust rpartition "
      "splitlines swapcase "
      "translate zfill",
      "caller cycler joiner kwargs lipsum self varargs"};
  return isListed(kMissing[role], name);
}

/// The arguments in the order of the signature.
std::vector<Code> TemplateCompiler::bind(const Signature &signature,
                                         StringRef name, Arguments arguments) {
  using enum Builtin;
  changesCase |= llvm::is_contained(
      {Lower, Upper, Capitalize, Title, Sort, SortDict, Extreme, Unique},
      signature.builtin);
  std::vector<Code> bound;
  if (signature.builtin == IsKind)
    bound.push_back(emit(Op::Integer, signature.kinds));
  ArrayRef<Code> listed = arguments.listed;
  SmallVector<StringRef> parameters;
  llvm::SplitString(signature.parameters, parameters);
  for (StringRef parameter : parameters) {
    auto [own, usual] = parameter.split('=');
    auto named = llvm::find_if(
        arguments.named, [&](const auto &pair) { return pair.first == own; });
    if (own == "*") {
      bound.push_back(collect(Kind::Tuple, std::exchange(listed, {})));
    } else if (!own.empty() && !listed.empty()) {
      bound.push_back(listed.consume_front());
    } else if (named != arguments.named.end()) {
      bound.push_back(named->second);
      arguments.named.erase(named);
    } else {
      bound.push_back(usual.empty()
                          ? refuse("'" + name + "' needs its '" + own + "'")
                          : push(Json::parse(usual)));
    }
  }
  if (!listed.empty() || !arguments.named.empty())
    refuse("qfuse does not support these arguments of '" + name + "'");
  return bound;
}

/// A function has no subject.
Code TemplateCompiler::call(Signature::Role role, StringRef name, Code subject,
                            Arguments arguments) {
  static constexpr StringRef kRoles[] = {"filter", "test", "method",
                                         "function"};
  const Signature *signature = Signature::find(role, name);
  std::string what = ("the " + kRoles[role] + " '" + name + "'").str();
  if (!signature)
    return Signature::isMissing(role, name)
               ? refuse("qfuse does not support " + what)
               : push("Jinja lacks " + what) + apply(Builtin::Raise, 1);
  Builtin builtin = signature->builtin;
  if (role == Signature::Filter && builtin >= Builtin::Lower &&
      builtin <= Builtin::Replace)
    subject += apply(Builtin::ToString, 1);
  std::vector<Code> bound = bind(*signature, name, std::move(arguments));
  for (const Code &argument : bound)
    subject += argument;
  return std::move(
      subject +=
      apply(builtin, std::ssize(bound) + (role != Signature::Function)));
}

/// Pushes the filter or test that the first argument names, and a tuple of the
/// others. With no name, it pushes what leaves an item as it is.
Code TemplateCompiler::passOn(Signature::Role role, Arguments arguments) {
  if (arguments.listed.empty())
    return push(nullptr) + push(nullptr);
  Code first = arguments.listed.front();
  arguments.listed.erase(arguments.listed.begin());
  if (first.size() != 1 || first[0].op != Op::Constant ||
      !constants[first[0].operand].is_string())
    return refuse(
        "qfuse does not support a filter or test whose name is computed");
  std::string name = constants[first[0].operand];
  const Signature *signature = Signature::find(role, name);
  if (!signature)
    return refuse("qfuse does not support '" + name + "' in map or select");
  return emit(Op::Integer, int(signature->builtin)) +
         collect(Kind::Tuple, bind(*signature, name, std::move(arguments)));
}

Code TemplateCompiler::callHigherOrder(StringRef name, Code subject,
                                       Arguments arguments) {
  if (name == "map" && arguments.listed.empty()) {
    for (const Code &argument : bind({.builtin = Builtin::Pluck,
                                      .parameters = "attribute default=null"},
                                     name, std::move(arguments)))
      subject += argument;
    return std::move(subject += apply(Builtin::Pluck, 3));
  }
  if (name == "map") {
    subject += passOn(Signature::Filter, std::move(arguments));
    return std::move(subject += apply(Builtin::Map, 3));
  }
  if (!name.ends_with("attr")) {
    subject += push(nullptr);
  } else if (arguments.listed.empty()) {
    return refuse("'" + name + "' needs an attribute");
  } else {
    subject += arguments.listed.front();
    arguments.listed.erase(arguments.listed.begin());
  }
  subject += passOn(Signature::Test, std::move(arguments));
  return std::move(subject += push(name.starts_with("select")) +
                              apply(Builtin::Select, 5));
}

Code TemplateCompiler::collectNamed(const Arguments &arguments) {
  std::vector<Code> pairs;
  for (const auto &[name, value] : arguments.named)
    pairs.insert(pairs.end(), {push(name), value});
  return collect(Kind::Dict, pairs);
}

Code TemplateCompiler::callMacro(Code macro, const Arguments &arguments) {
  return std::move(macro += collect(Kind::Tuple, arguments.listed) +
                            collectNamed(arguments) + emit(Op::Call));
}

Code TemplateCompiler::parseName() {
  std::string name = expectName();
  for (const auto &[spellings, value] : {std::pair("true True", Json(true)),
                                         {"false False", false},
                                         {"none None", nullptr}})
    if (isListed(spellings, name))
      return push(value);
  bool isGlobal = Signature::find(Signature::Function, name) ||
                  isListed("dict namespace", name);
  if (Signature::isMissing(Signature::Function, name))
    return refuse("qfuse does not support '" + name + "'");
  if (!isGlobal || !take("(")) {
    if (scopeDepth == 0)
      mentioned.insert(intern(name));
    Code code = emit(Op::Load, intern(name));
    return isGlobal ? code + apply(Builtin::MakeFunction, 0) +
                          apply(Builtin::Default, 2)
                    : code;
  }
  Arguments arguments = parseArguments();
  if (!isListed("dict namespace", name))
    return call(Signature::Function, name, {}, std::move(arguments));
  if (arguments.listed.size() > 1)
    return refuse("'" + name + "' takes one argument without a name");
  Code code = collectNamed(arguments);
  if (!arguments.listed.empty())
    code = arguments.listed.front() + code + apply(Builtin::MakeDict, 2);
  return name == "dict" ? code : code + apply(Builtin::MakeNamespace, 1);
}

Code TemplateCompiler::parseFilter(Code subject) {
  std::string name = expectName();
  Arguments arguments = take("(") ? parseArguments() : Arguments();
  if (isListed("map select reject selectattr rejectattr", name))
    return callHigherOrder(name, std::move(subject), std::move(arguments));
  return call(Signature::Filter, name, std::move(subject),
              std::move(arguments));
}

Code TemplateCompiler::parseTest(Code subject) {
  bool isNegated = take("not");
  std::string name = expectName();
  Arguments arguments;
  if (take("("))
    arguments = parseArguments();
  else if (peek().type == Lexeme::Literal || isAt("[") || isAt("{") ||
           (peek().type == Lexeme::Name &&
            !isListed("and or else", peek().text)))
    arguments.listed.push_back(parsePostfix(parsePrimary()));
  Code code =
      call(Signature::Test, name, std::move(subject), std::move(arguments));
  return isNegated ? std::move(code += apply(Builtin::Not, 1)) : code;
}

} // namespace qfuse::text
