//===- Adapters.cpp - Fitting adapters to a model's layers ----------------===//

#include "qfuse/Import/Adapters.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Checkpoint/Adapter.h"
#include "qfuse/Dialect/Ops.h"
#include "qfuse/Support/Regex.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace qfuse;

/// GGUF's architectures whose q and k have RoPE's pairs as neighbours, and
/// those whose rows are all as in transformers.
static constexpr StringRef kInterleavedInGguf[] = {"llama", "granite",
                                                   "mistral3", "smollm3"};
static constexpr StringRef kUnmovedInGguf[] = {
    "bert",  "deepseek2", "gemma3",  "gemma4",     "glm4moe",
    "gpt2",  "gpt-oss",   "lfm2",    "phi3",       "qwen2",
    "qwen3", "qwen3moe",  "qwen3vl", "qwen3vlmoe", "step35"};

namespace {
/// One adapter's share of a layer.
struct Share {
  size_t adapter;
  Adapter::Factors factors;
  /// If not 0, the rows of each head of this size are in the other format's
  /// order.
  int64_t headSize = 0;
};

class AdapterFitter {
public:
  AdapterFitter(ModuleOp module, const ChosenForward &forward,
                const Checkpoint *checkpoint);

  Error add(const Adapter &adapter);
  Error build(func::FuncOp layer, ArrayRef<Share> shares);

  llvm::MapVector<func::FuncOp, SmallVector<Share, 1>> adapted;

private:
  /// Null for a layer that the outputs leave out.
  Expected<func::FuncOp> findLayer(StringRef name, const Tensor &factor);
  Expected<int64_t> findMovedHeads(StringRef architecture, func::FuncOp layer,
                                   const Tensor &factor);

  ModuleOp module;
  SymbolTable symbols;
  const ChosenForward &forward;
  /// Empty unless the model is a GGUF file.
  std::string ggufArchitecture;
  /// By each name that an adapter may have for it, with its submodel's index.
  llvm::StringMap<std::pair<const DeclaredLayer *, size_t>> declared;
  size_t count = 0;
};
} // namespace

/// Tools differ in the modules that they put around the same layer.
static StringRef dropOwners(StringRef name) {
  while (llvm::is_contained(
      {"base_model", "model", "language_model", "bert", "roberta"},
      name.split('.').first))
    name = name.split('.').second;
  return name;
}

AdapterFitter::AdapterFitter(ModuleOp module, const ChosenForward &forward,
                             const Checkpoint *checkpoint)
    : module(module), symbols(module), forward(forward) {
  if (checkpoint && checkpoint->metadata)
    ggufArchitecture = checkpoint->metadata->value("general.architecture", "");
  for (auto [index, submodel] : llvm::enumerate(forward.architecture.submodels))
    for (const DeclaredLayer &layer : submodel.layers)
      for (const std::string &name : {layer.name, layer.alias, layer.tiedTo}) {
        std::vector<std::string> names = {name, renameForGguf(name)};
        for (const Spelling &spelling : submodel.spellings)
          names.push_back(spelling.apply(name));
        for (StringRef own : names)
          if (!name.empty())
            declared.try_emplace(dropOwners(own), &layer, index);
      }
}

Expected<func::FuncOp> AdapterFitter::findLayer(StringRef name,
                                                const Tensor &factor) {
  auto refuse = [&](StringRef what) {
    return factor.reject("adapts " + what +
                         ", which qfuse does not support\nnote: merge this "
                         "adapter into its base model, and compile that");
  };
  if (NameTemplate::ofExpert(name).isStack())
    return refuse("an expert");
  auto [layer, index] = declared.lookup(dropOwners(name));
  // Such as BERT's pooler, which PEFT adapts along with the other `dense`
  // layers.
  if (!layer &&
      llvm::any_of(forward.architecture.submodels.front().spares,
                   [&](StringRef start) {
                     return dropOwners(name).starts_with(dropOwners(start));
                   }))
    return func::FuncOp();
  if (!layer)
    return factor.reject("adapts a layer that " + forward.architecture.source +
                         " does not have\nnote: is it for another base model?");
  bool isTiedHead =
      !layer->tiedTo.empty() &&
      llvm::is_contained({layer->tiedTo, renameForGguf(layer->tiedTo)},
                         dropOwners(name));
  if (layer->kind == LayerKind::Embedding && !isTiedHead)
    return refuse("an embedding");
  for (auto [chosen, spelling] : forward.submodels) {
    if (chosen != index)
      continue;
    if (forward.architecture.submodels[index].forward.isTower)
      return refuse("the vision tower");
    if (llvm::any_of(
            forward.architecture.submodels[index].forward.headStacks,
            [&](const HeadStack &stack) { return stack.of == layer->name; }))
      return refuse("the layer that latent attention takes apart by head");
    for (const std::string &own : {layer->name, layer->alias, layer->tiedTo})
      if (auto found = symbols.lookup<func::FuncOp>(
              NameTemplate::single(spelling.apply(own)).str()))
        return found;
  }
  return func::FuncOp();
}

/// 0 unless the layer's result goes straight into RoPE.
static int64_t findRotatedHeads(ModuleOp module, func::FuncOp layer) {
  int64_t size = 0;
  module.walk([&](RotateOp rotate) {
    if (auto call = rotate.getInput().getDefiningOp<func::CallOp>();
        call && call.getCallee() == layer.getName())
      size = int64_t(rotate.getHeadSize());
  });
  return size;
}

/// For where just one of the model and the adapter has been through llama.cpp's
/// converter.
Expected<int64_t> AdapterFitter::findMovedHeads(StringRef architecture,
                                                func::FuncOp layer,
                                                const Tensor &factor) {
  auto isNamed = [&](StringRef pattern) {
    return Regex::matchesBuiltIn(pattern, layer.getName());
  };
  bool isInterleaved = llvm::is_contained(kInterleavedInGguf, architecture);
  if (llvm::is_contained(kUnmovedInGguf, architecture) ||
      isNamed(R"(\.(mlp|ffn)[._]|^(lm_head|output)$)") ||
      (isInterleaved && !isNamed(R"(\.([qk]_proj|attn_[qk])$)")) ||
      (architecture.starts_with("qwen35") &&
       isNamed(R"(\.self_attn\.|\.attn_(q|k|v|output)$)")))
    return 0;
  if (int64_t size = findRotatedHeads(module, layer);
      isInterleaved && size != 0)
    return size;
  return factor.reject("is for a layer whose rows GGUF may order in another "
                       "way\nnote: take both the model and the adapter from "
                       "GGUF files, or neither");
}

Error AdapterFitter::add(const Adapter &adapter) {
  StringRef own = adapter.ggufArchitecture;
  if (!own.empty() && !ggufArchitecture.empty() && own != ggufArchitecture)
    return fail(
        "{0}: it is for a model of the architecture '{1}', and this one "
        "is '{2}'",
        adapter.path, own, ggufArchitecture);
  for (const auto &[name, factors] : adapter.layers) {
    QFUSE_ASSIGN(func::FuncOp layer, findLayer(name, factors.down));
    if (!layer)
      continue;
    int64_t k = cast<ShapedType>(layer.getArgumentTypes()[0]).getDimSize(1),
            n = cast<ShapedType>(layer.getResultTypes()[0]).getDimSize(1);
    if (factors.n != n || factors.k != k)
      return factors.down.reject(
          formatv("is for a layer of {0} x {1}, but '{2}' is {3} x {4}\nnote: "
                  "is it for another base model?",
                  factors.n, factors.k, layer.getName(), n, k));
    SmallVector<Share, 1> &shares = adapted[layer];
    if (!shares.empty() && shares.back().adapter == count)
      return factors.down.reject("adapts the same layer as '" +
                                 shares.back().factors.down.name + "'");
    shares.push_back({count, factors});
    if (own.empty() != ggufArchitecture.empty()) {
      QFUSE_ASSIGN(shares.back().headSize,
                   findMovedHeads(own.empty() ? ggufArchitecture : own, layer,
                                  factors.up));
    }
  }
  ++count;
  return Error::success();
}

Error AdapterFitter::build(func::FuncOp layer, ArrayRef<Share> shares) {
  const Adapter::Factors &first = shares.front().factors;
  int64_t ranks = 0;
  FloatKind kind = *first.down.floatKind();
  for (const Share &share : shares) {
    ranks += share.factors.rank;
    if (share.factors.down.floatKind() != kind ||
        share.factors.up.floatKind() != kind)
      kind = FloatKind::F32;
  }
  // A GPU loads a row in pieces of 8.
  ranks = roundUp(ranks, 8);
  std::vector<float> down, up(first.n * ranks), gains((count + 1) * ranks);
  for (int64_t start = 0; const auto &[adapter, factors, size] : shares) {
    QFUSE_ASSIGN(std::vector<float> values, factors.read(factors.down));
    llvm::append_range(down, values);
    QFUSE_ASSIGN(values, factors.read(factors.up));
    for (int64_t row : llvm::seq(factors.n)) {
      int64_t from = row, to = row;
      // GGUF's rows 2i and 2i + 1 of a head are transformers' i and size / 2 +
      // i.
      if (size != 0)
        (ggufArchitecture.empty() ? to : from) =
            row - row % size + row % size / 2 + row % 2 * size / 2;
      std::copy_n(&values[from * factors.rank], factors.rank,
                  &up[to * ranks + start]);
    }
    std::fill_n(&gains[(adapter + 1) * ranks + start], factors.rank,
                float(factors.scale));
    start += factors.rank;
  }
  down.resize(ranks * first.k);
  auto b = OpBuilder::atBlockEnd(module.getBody());
  auto matrix = [&](ArrayRef<float> values, int64_t width) {
    return cast<DenseFPElementsAttr>(DenseElementsAttr::get(
        RankedTensorType::get({std::ssize(values) / width, width},
                              b.getF32Type()),
        values));
  };
  FactorsOp::create(
      b, FileLineColLoc::get(b.getContext(), first.down.file->path, 0, 0),
      layer.getName(), matrix(down, first.k), matrix(up, ranks),
      matrix(gains, ranks), getFloatType(b.getContext(), kind));
  return Error::success();
}

/// By default, an adapter has the name of its folder or of its GGUF file.
static std::pair<std::string, StringRef> splitAdapterFlag(StringRef flag) {
  namespace path = llvm::sys::path;
  if (auto [name, rest] = flag.split('=');
      !rest.empty() && !llvm::sys::fs::exists(flag))
    return {name.str(), rest};
  llvm::SmallString<128> whole(flag);
  (void)llvm::sys::fs::make_absolute(whole);
  path::remove_dots(whole, /*remove_dot_dot=*/true);
  StringRef name = path::filename(whole);
  if (name.ends_with(".safetensors"))
    name = path::filename(path::parent_path(whole));
  name.consume_back(".gguf");
  return {name.str(), flag};
}

Error qfuse::addAdapters(ModuleOp module, ArrayRef<std::string> flags,
                         const ChosenForward &forward,
                         const Checkpoint *checkpoint) {
  EntryOp entry = EntryOp::find<LanguageAttr>(module);
  if (!entry)
    return fail("--lora needs a language model among the outputs");
  AdapterFitter fitter(module, forward, checkpoint);
  std::vector<std::string> names;
  for (StringRef flag : flags) {
    auto [name, path] = splitAdapterFlag(flag);
    if (name.empty() || llvm::is_contained(names, name))
      return fail("--lora '{0}': each adapter needs a name of its own\nnote: "
                  "--lora NAME=PATH gives one",
                  flag);
    names.push_back(name);
    QFUSE_ASSIGN(Adapter adapter, Adapter::open(path));
    QFUSE_TRY(fitter.add(adapter));
  }
  entry.setAdaptersAttr(
      Builder(module).getStrArrayAttr(llvm::to_vector_of<StringRef>(names)));
  for (const auto &[layer, shares] : fitter.adapted)
    QFUSE_TRY(fitter.build(layer, shares));
  return Error::success();
}
