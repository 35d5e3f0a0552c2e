//===- Template.h - Compiling a chat template -----------------------------===//
//
// The dialect is Jinja's as transformers sets it up: a sandbox with
// `trim_blocks`, `lstrip_blocks`, `break` and `{% generation %}`. What Jinja
// has and the machine lacks is refused here, by name. What Jinja lacks too
// fails only if it is reached, as it does there.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TEXT_TEMPLATE_H
#define QFUSE_TEXT_TEMPLATE_H

#include "qfuse/ABI/Bytecode.h"
#include "qfuse/Text/Source.h"
#include "llvm/ADT/DenseSet.h"

namespace qfuse::text {

/// Writes `root.chatTemplate`. Unless `toolSource` is empty, it takes the place
/// of `source` when there are tools.
Error compileTemplate(TableWriter &writer, StringRef source,
                      StringRef toolSource, const Json &variables);

/// Runs the template that `writer` has, to write `root.chat`. Returns the token
/// that it puts after an answer, if there is one.
std::optional<int32_t> probeTemplate(TableWriter &writer, StringRef source,
                                     std::vector<std::string> stopStrings);

struct Lexeme {
  enum Type : uint8_t {
    Data,
    Open,
    OpenBlock,
    Close,
    Name,
    Symbol,
    Literal,
    End
  } type;
  std::string text;
  /// For a literal.
  Json value;
  int64_t line;
};
Expected<std::vector<Lexeme>> lexTemplate(StringRef source);

/// A filter, a test, a method or a function.
struct Signature {
  enum Role : uint8_t { Filter, Test, Method, Function };
  /// Null if the machine has none of that name.
  static const Signature *find(Role role, StringRef name);
  /// Whether Jinja or Python has one that the machine lacks.
  static bool isMissing(Role role, StringRef name);

  Role role;
  StringRef names;
  Builtin builtin;
  /// After the subject, with spaces between them: NAME, or NAME=JSON for one
  /// with a default. `=JSON` is fixed, and `*` collects all in a tuple.
  StringRef parameters = "";
  /// For `IsKind`.
  int32_t kinds = 0;
};

/// A recursive descent that returns each construct's code. After a problem it
/// is at the end of the source, so every loop ends.
class TemplateCompiler {
public:
  struct Code : std::vector<Instruction> {
    Code &operator+=(const Code &other) {
      insert(end(), other.begin(), other.end());
      return *this;
    }
    friend Code operator+(Code a, const Code &b) { return std::move(a += b); }
  };

  Expected<Code> compile(StringRef source, StringRef toolSource);

  Json constants = Json::array();
  /// Whether it needs the tables of upper and lower case.
  bool changesCase = false;

private:
  struct Arguments {
    std::vector<Code> listed;
    std::vector<std::pair<std::string, Code>> named;
  };
  /// Counts one more level of recursion while it lives.
  struct Nesting {
    explicit Nesting(TemplateCompiler &compiler);
    ~Nesting() { --depth; }
    int &depth;
  };

  // In Expressions.cpp.
  const Lexeme &peek(size_t ahead = 0) const;
  bool isAt(StringRef text, size_t ahead = 0) const;
  bool take(StringRef text);
  void expect(StringRef text);
  std::string expectName();
  Code refuse(const Twine &why);
  Code emit(Op op, int64_t operand = 0, int64_t count = 0) const;
  Code apply(Builtin builtin, int64_t count) const {
    return emit(Op::Apply, int(builtin), count);
  }
  Code collect(Kind kind, ArrayRef<Code> items) const;
  int32_t intern(const Json &value);
  Code push(const Json &value) { return emit(Op::Constant, intern(value)); }
  Code choose(const Code &condition, const Code &then,
              const Code &otherwise) const;
  Code parseTuple(bool takesCondition = true);
  Code parseExpression();
  Code parseLogic(bool isOr = true);
  Code parseComparison();
  Code parseArithmetic(size_t level);
  Code parseUnary(bool takesFilters);
  Code parsePrimary();
  Code parsePostfix(Code subject);
  Code parseSubscript();
  Arguments parseArguments();

  // In Builtins.cpp.
  std::vector<Code> bind(const Signature &signature, StringRef name,
                         Arguments arguments);
  Code call(Signature::Role role, StringRef name, Code subject,
            Arguments arguments);
  Code passOn(Signature::Role role, Arguments arguments);
  Code callHigherOrder(StringRef name, Code subject, Arguments arguments);
  Code callMacro(Code macro, const Arguments &arguments);
  Code collectNamed(const Arguments &arguments);
  Code parseName();
  Code parseFilter(Code subject);
  Code parseTest(Code subject);

  // In Statements.cpp.
  Expected<Code> compileOne(StringRef source);
  void expectClose();
  Code store(StringRef name);
  Code parseBody(ArrayRef<StringRef> ends);
  Code parseScope(StringRef end, const Code &start = {});
  Code parseStatement();
  Code parseTarget();
  Code parseIf();
  Code parseFor();
  Code parseSet();
  Code parseCapture(StringRef end, bool startsWithFilter);
  Code parseMacro();
  Code parseWith();

  std::vector<Lexeme> lexemes;
  size_t at = 0;
  std::string problem;
  std::map<std::string, int32_t> places;
  int depth = 0, scopeDepth = 0, branchDepth = 0;
  /// The scopes that `break` would leave, or -1 where it is not allowed.
  int loopScopes = -1;
  /// The names that the top level has used, and those among them that it set
  /// first, which hide any variable that the caller gives.
  llvm::DenseSet<int32_t> mentioned;
  std::vector<int32_t> hidden;
};

} // namespace qfuse::text

#endif // QFUSE_TEXT_TEMPLATE_H
