//===- Graph.h - Building a forward pass ----------------------------------===//

#ifndef QFUSE_MODELS_GRAPH_H
#define QFUSE_MODELS_GRAPH_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Formula.h"
#include "qfuse/Models/Architecture.h"

namespace qfuse {

/// The builder with which an architecture describes its forward pass. Names are
/// those that it declared; the module must already hold their layers'
/// functions.
class Graph : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;

  Graph(mlir::ModuleOp module, Spelling spelling);

  /// Adds the entry's function, and moves the insertion point into it. The
  /// sizes are those of a language model's inputs.
  void start(StringRef name, int64_t embeddingSize = 0,
             int64_t deepstackCount = 0);
  /// The value of an input port. Asking for it makes it an input of the entry.
  Value input(Port port);
  /// Ends the function, and adds its `qfuse.entry`.
  EntryOp finish(mlir::ValueRange results, ArrayRef<Port> outputs,
                 mlir::Attribute model);

  mlir::RankedTensorType rowsOf(int64_t count, mlir::Type element = nullptr);
  /// A row op, from its operands and then its attributes.
  template <typename Op, typename... Arguments>
  Value row(mlir::Type type, Arguments... arguments) {
    return Op::create(*this, type, arguments...);
  }
  /// Any function of one element of each operand, which are rows or arrays.
  Value map(ArrayRef<Value> operands,
            function_ref<Scalar(ArrayRef<Scalar>)> element) {
    return Formula::map(*this, operands, element);
  }
  mlir::FloatAttr real(double value) { return getF32FloatAttr(float(value)); }

  /// Of these names, the first that the checkpoint has.
  ParamOp findLayer(ArrayRef<std::string> names);
  Value weight(ParamOp layer);
  Value array(const std::string &tensor, ArrayRef<int64_t> shape,
              bool isLessOne = false);
  /// A handle to the state of that name, which each context has.
  Value state(const std::string &name, mlir::Type type);

  Value linear(ParamOp layer, Value x);
  /// Multiplies each row by its chosen experts: the layers whose names differ
  /// from `anyExpert` only in the number.
  Value groupedLinear(const std::string &anyExpert, Value x, Value experts);
  /// Multiplies each of the `heads` of a row by its own member of the stack.
  Value headLinear(const std::string &stack, Value x, int64_t heads);
  /// RoPE's rotation, which is computed once however many decoder blocks ask
  /// for it.
  Value rotation(ArrayRef<double> frequencies, ArrayRef<int32_t> axes,
                 double scale = 1, std::optional<double> stretch = {},
                 int64_t limit = 0);
  Value rotate(Value x, Value rotation, int64_t headSize,
               bool isInterleaved = false);
  /// `count` columns from `first` on, in every `period` columns. By default the
  /// period is the whole row.
  Value columns(Value x, int64_t first, int64_t count, int64_t period = 0);
  Value activate(Activation kind, Value x);
  /// `values` times that activation of `gates`. A `limit` of 0 is none.
  Value gate(Activation kind, Value gates, Value values, double limit = 0);
  /// Multiplies each piece of a row by the sigmoid of its own gate.
  Value gatePieces(Value x, Value gates);
  Value scale(Value x, double factor);
  /// `factors` is an array of one, or rows of one column.
  Value scale(Value x, Value factors);
  Value multiply(Value x, Value other) {
    return gate(Activation::Identity, x, other);
  }
  /// An RMS norm without gains, of each run of `size` columns.
  Value normalize(Value x, int64_t size, double epsilon);
  /// Each of the `pieces` of a row of `left`, and after it that of `right`.
  Value join(Value left, Value right, int64_t pieces = 1);
  /// A row is matrices of `height` x `width` runs of `run` columns. This
  /// transposes each.
  Value transpose(Value x, int64_t height, int64_t width, int64_t run = 1);
  /// Rows of one column: a function of each token's position, an i32.
  Value mapPositions(function_ref<Scalar(Scalar)> element);
  /// A causal convolution of each column, whose kernel is the array `tensor`.
  Value convolve(Value x, const std::string &tensor, int64_t taps);
  Value add(Value x, Value other) { return row<AddOp>(x.getType(), x, other); }

  /// `qfuse.attention` and `!qfuse.cache` describe these.
  struct Scoring {
    std::optional<double> scale;
    Value sinks, ahead;
    int64_t latent;
  };
  /// Causal attention over a state of that `name`; without a name, over just
  /// these rows and in both directions. Without `keys`, it reads a state that
  /// an earlier attention has written.
  Value attend(Value queries, Value keys, Value values, int64_t headSize,
               const std::string &name = "", std::optional<int64_t> window = {},
               const Scoring &scoring = {});

  /// The rows that get logits.
  Value takeWanted(Value x);

  /// Builds `body` as a function of its own and calls it, so that equal bodies
  /// can be merged.
  Value call(const std::string &name, Value x, function_ref<Value(Value)> body);

  /// What steps have asked of the runtime, as `qfuse.entry` describes it.
  bool hasPositionTable = false;
  std::optional<int64_t> longFrom;

private:
  mlir::func::FuncOp startFunction(StringRef name, mlir::TypeRange arguments);
  void finishFunction(mlir::func::FuncOp function, mlir::ValueRange results);

  mlir::SymbolTable symbols;
  Spelling spelling;
  mlir::func::FuncOp entry;
  SmallVector<Port> inputs;
  int64_t width = 0, deepstack = 0;
  /// The stacks of experts, by what their members' names have before and after
  /// the number.
  std::map<std::pair<std::string, std::string>, SmallVector<ParamOp>> stacks;
};

} // namespace qfuse

#endif // QFUSE_MODELS_GRAPH_H
