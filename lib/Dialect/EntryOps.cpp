//===- EntryOps.cpp - Verifiers of entries and states ---------------------===//

#include "qfuse/Dialect/Rows.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "qfuse/ABI/Abi.h"

using namespace mlir;
using namespace qfuse;

static_assert(int(Port::Tokens) == runtime::kTokens &&
              int(Port::Adapter) == runtime::kAdapter);

//===----------------------------------------------------------------------===//
// EntryOp
//===----------------------------------------------------------------------===//

void EntryOp::build(OpBuilder &builder, OperationState &state,
                    StringRef function, ArrayRef<Port> inputs,
                    ArrayRef<Port> outputs, Attribute model) {
  auto number = [&](ArrayRef<Port> ports) {
    return model ? builder.getDenseI32ArrayAttr(llvm::map_to_vector(
                       ports, [](Port port) { return int32_t(port); }))
                 : nullptr;
  };
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.function = FlatSymbolRefAttr::get(builder.getContext(), function);
  properties.input_ports = number(inputs);
  properties.output_ports = number(outputs);
  properties.model = model;
}

LanguageAttr EntryOp::getLanguage() {
  return dyn_cast_or_null<LanguageAttr>(getModelAttr());
}

TowerAttr EntryOp::getTower() {
  return dyn_cast_or_null<TowerAttr>(getModelAttr());
}

static SmallVector<Port> toPorts(std::optional<ArrayRef<int32_t>> numbers) {
  return llvm::map_to_vector(numbers.value_or(ArrayRef<int32_t>()),
                             [](int32_t number) { return Port(number); });
}

SmallVector<Port> EntryOp::getInputs() { return toPorts(getInputPorts()); }
SmallVector<Port> EntryOp::getOutputs() { return toPorts(getOutputPorts()); }

bool EntryOp::hasLogits() {
  return llvm::is_contained(getOutputs(), Port::Logits);
}

Type EntryOp::getPortType(MLIRContext *context, Port port, int64_t width,
                          int64_t deepstack) {
  constexpr int64_t kAny = ShapedType::kDynamic;
  Builder b(context);
  switch (port) {
  case Port::Tokens:
  case Port::Extent:
  case Port::Ahead:
    return RankedTensorType::get(kAny, b.getI32Type());
  case Port::Coordinates:
    return RankedTensorType::get({kAny, 3}, b.getI32Type());
  case Port::Unmasked:
  case Port::HasDeepstack:
    return RankedTensorType::get(kAny, b.getI8Type());
  case Port::Adapter:
    return RankedTensorType::get({kAny, 1}, b.getF32Type());
  case Port::Batch:
    return b.getType<BatchType>();
  case Port::Wanted:
  case Port::PatchRows:
  case Port::PatchColumns:
    return b.getIndexType();
  case Port::Pixels:
    return RankedTensorType::get({kAny, kAny, 3}, b.getF32Type());
  case Port::Deepstack:
    return RankedTensorType::get({kAny, deepstack * width}, b.getF32Type());
  case Port::Embeddings:
  case Port::Logits:
  case Port::Hidden:
    return RankedTensorType::get({kAny, width}, b.getF32Type());
  }
  llvm_unreachable("the verifier allows no other port");
}

LogicalResult EntryOp::verify() {
  using enum Port;
  SmallVector<Port> allowed, outputs;
  auto module = getOperation()->getParentOfType<ModuleOp>();
  EntryOp text = find<LanguageAttr>(module), first = *this;
  if (LanguageAttr model = getLanguage()) {
    first = text;
    allowed = {Tokens, Embeddings, Coordinates, Unmasked,
               Batch,  Extent,     Wanted,      Ahead};
    if (model.getDeepstack() != 0)
      allowed.append({Deepstack, HasDeepstack});
    if (getAdapters())
      allowed.push_back(Adapter);
    outputs.assign(hasLogits(), Logits);
    outputs.append(model.getHidden().size(), Hidden);
  } else if (TowerAttr model = getTower()) {
    first = find<TowerAttr>(module);
    allowed = {Tokens, Coordinates, Pixels, PatchRows, PatchColumns};
    outputs = {Embeddings};
    outputs.append(model.getDeepstack(), Deepstack);
    if (text &&
        text.getLanguage().getHiddenSize() != model.getEmbeddingSize()) // C3
      return mlir::emitError(getLoc())
             << "the vision tower gives embeddings of "
             << model.getEmbeddingSize() << ", but the language model takes "
             << text.getLanguage().getHiddenSize();
  }
  if (first != *this) // C3
    return emitOpError() << "must be the module's only one of its kind";
  if (!getLanguage() && (getAdapters() || getPooling() || isEncoder())) // C4
    return emitOpError() << "expected a language model, for its adapters or "
                            "its pooling, or to be an encoder";
  if (PoolingAttr pooling = getPoolingAttr();
      pooling &&
      (pooling.getLabels() != 0
           ? !isEncoder() || !hasLogits()
           : !llvm::is_contained(getLanguage().getHidden().asArrayRef(),
                                 pooling.getState()))) // C4
    return emitOpError() << "expected the output that its pooling takes";
  for (Port input : getInputs())
    if (!llvm::is_contained(allowed, input)) // C2
      return emitOpError() << "cannot have the input '" << stringifyPort(input)
                           << "'";
  if (getOutputs() != outputs || (getModel() && outputs.empty())) // C2
    return emitOpError() << "expected the outputs that its model describes";
  if (getVariants() &&
      (!getSignature() || !getRowMultiple() || !(getModel() || getShapes())))
    return emitOpError() << "expected with its variants a signature, and the "
                            "shapes of its tensors";
  return success();
}

/// The runtime evaluates a size by recursion, on a stack that may be small.
static bool isShallow(AffineExpr size, int64_t room = 128) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(size);
  return !binary || (room > 0 && isShallow(binary.getLHS(), room - 1) &&
                     isShallow(binary.getRHS(), room - 1));
}

static LogicalResult verifyShapes(EntryOp entry, FunctionType type,
                                  SmallVector<Attribute> maps,
                                  DictionaryAttr limits) {
  auto refuse = [&] {
    return emitError(entry.getLoc()) << "'" << entry.getFunction() << "' ";
  };
  if (maps.size() != type.getNumInputs() + type.getNumResults() +
                         size_t(entry.getVariants().has_value()) ||
      !llvm::all_of(maps, llvm::IsaAndPresentPred<AffineMapAttr>))
    return refuse() << "must have an affine map as the qfuse.shape of each "
                       "argument and result, or of none";
  unsigned axes = 0;
  for (auto [input, shape] : llvm::zip(type.getInputs(), maps)) {
    ArrayRef<AffineExpr> sizes =
        cast<AffineMapAttr>(shape).getValue().getResults();
    if (!input.isIndex())
      axes += sizes.size() -
              llvm::count_if(sizes, llvm::IsaPred<AffineConstantExpr>);
    else if (sizes.size() != 1)
      return refuse() << "must have one result in the qfuse.shape of a size";
  }
  if (entry.getVariants() &&
      (cast<AffineMapAttr>(maps.back()).getValue().getNumResults() !=
           type.getNumResults() ||
       (entry.getChunkBytes() &&
        entry.getChunkBytes()->size() != type.getNumInputs())))
    return refuse() << "must have the rows of each result, and the bytes of "
                       "each argument";
  for (NamedAttribute limit :
       limits ? limits.getValue() : ArrayRef<NamedAttribute>())
    maps.push_back(limit.getValue());
  for (Attribute attribute : maps) {
    auto map = dyn_cast<AffineMapAttr>(attribute);
    if (!map || map.getValue().getNumDims() != 0 ||
        map.getValue().getNumSymbols() > axes ||
        !llvm::all_of(map.getValue().getResults(),
                      [](AffineExpr size) { return isShallow(size); }))
      return refuse() << "has the shape or limit " << attribute
                      << ", but expected a short affine map with no dimensions "
                         "and at most "
                      << axes << " symbols";
  }
  return success();
}

static LogicalResult verifyTensors(EntryOp entry, FunctionType type,
                                   bool hasSizes) {
  if (type.getNumResults() == 0 ||
      type.getNumInputs() + type.getNumResults() > runtime::kMaxTensors)
    return emitError(entry.getLoc())
           << "'" << entry.getFunction() << "' must have a result, and at most "
           << runtime::kMaxTensors << " arguments and results";
  ArrayRef<Type> inputs = type.getInputs();
  while (hasSizes && !inputs.empty() && inputs.back().isIndex())
    inputs = inputs.drop_back();
  for (Type own : llvm::concat<const Type>(inputs, type.getResults())) {
    auto tensor = dyn_cast<RankedTensorType>(own);
    bool hasApiType =
        tensor && !tensor.getEncoding() && getApiType(tensor.getElementType());
    if (!hasApiType || !RowShape::of(tensor))
      return emitError(entry.getLoc())
             << "'" << entry.getFunction() << "' takes or returns " << own
             << (hasApiType
                     ? ", but a tensor must not be empty, and may be "
                       "dynamic only in its rows, which only axes of 1 "
                       "precede"
                     : ", but expected a tensor of floats or of signless "
                       "integers of 1, 8, 16, 32 or 64 bits");
  }
  return success();
}

static LogicalResult verifyPorts(EntryOp entry, FunctionType type) {
  LanguageAttr text = entry.getLanguage();
  int64_t width =
      text ? text.getHiddenSize() : entry.getTower().getEmbeddingSize();
  int64_t logits = text ? text.getVocabulary() : 0;
  if (entry.isEncoder())
    logits = entry.getPooling() ? entry.getPoolingAttr().getLabels() : 0;
  auto getType = [&](Port port) {
    return EntryOp::getPortType(entry.getContext(), port,
                                port == Port::Logits ? logits : width,
                                text ? text.getDeepstack() : 1);
  };
  auto expected = FunctionType::get(
      entry.getContext(), llvm::map_to_vector(entry.getInputs(), getType),
      llvm::map_to_vector(entry.getOutputs(), getType));
  if (type != expected)
    return entry.emitOpError()
           << "expected a function of type " << expected << ", got " << type;
  return success();
}

/// A variant is still on tensors, or distributed, or in the LLVM dialect.
static bool isVariant(FunctionOpInterface function, FunctionType signature) {
  if (!function)
    return false;
  auto type = dyn_cast<FunctionType>(function.getFunctionType());
  if (!type)
    return function.getNumArguments() == 2;
  Builder b(function);
  return type == signature ||
         type == b.getFunctionType(
                     {b.getType<PoolType>(), b.getType<BindingsType>()}, {});
}

LogicalResult EntryOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto lookUp = [&](FlatSymbolRefAttr name) {
    return symbols.lookupNearestSymbolFrom<FunctionOpInterface>(*this, name);
  };
  FunctionType type;
  SmallVector<Attribute> shapes;
  DictionaryAttr limits = getLimitsAttr();
  ArrayAttr checks = getChecksAttr();
  if (ArrayAttr variants = getVariantsAttr()) {
    type = *getSignature();
    if (getShapes())
      llvm::append_range(shapes, getShapesAttr());
    for (auto name : variants.getAsRange<FlatSymbolRefAttr>())
      if (!isVariant(lookUp(name), type))
        return emitOpError() << "expected " << name << " to be a variant of it";
  } else if (FunctionOpInterface function = lookUp(getFunctionAttr());
             function && function.isPrivate() && !function.isExternal()) {
    type = dyn_cast<FunctionType>(function.getFunctionType());
    shapes = getStatedShapes(function);
    limits = getDialect(function).getLimitsAttrHelper().getAttr(function);
    checks = getDialect(function).getChecksAttrHelper().getAttr(function);
  }
  auto all = getOperation()->getParentOfType<ModuleOp>().getOps<EntryOp>();
  if (!type || llvm::count_if(all, [&](EntryOp other) {
                 return other.getFunction() == getFunction();
               }) != 1) // C1
    return emitOpError() << "expected a private function of its own";
  Type verdict =
      RankedTensorType::get({1, 1}, IntegerType::get(getContext(), 64));
  if (checks && (getModel() || type.getNumResults() < 2 ||
                 type.getResults().back() != verdict ||
                 !llvm::all_of(checks, llvm::IsaPred<StringAttr>))) // C6
    return emitOpError()
           << "expected checks to be strings, for a last result of " << verdict
           << " after others";
  bool hasShapes =
      limits || llvm::count(shapes, Attribute()) != std::ssize(shapes);
  if (getModel())
    return hasShapes ? emitOpError("has ports, and so no shapes")
                     : verifyPorts(*this, type); // C2
  if (failed(verifyTensors(*this, type,
                           getVariants() ? bool(getChunkBytes())
                                         : hasShapes))) // C2
    return failure();
  return hasShapes ? verifyShapes(*this, type, shapes, limits)
                   : success(); // C5
}

//===----------------------------------------------------------------------===//
// FactorsOp
//===----------------------------------------------------------------------===//

LogicalResult FactorsOp::verify() {
  ArrayRef<int64_t> down = getDown().getType().getShape(),
                    up = getUp().getType().getShape(),
                    gains = getGains().getType().getShape();
  if (down.size() != 2 || up.size() != 2 || gains.size() != 2 || down[0] < 1 ||
      up[1] != down[0] || gains[1] != down[0]) // C1
    return emitOpError() << "expected three matrices of one rank";
  return success();
}

//===----------------------------------------------------------------------===//
// StateOp and OpenOp
//===----------------------------------------------------------------------===//

LogicalResult StateOp::verify() {
  if (auto cache = dyn_cast<CacheType>(getType()); cache && cache.getLocal())
    return emitOpError() << "cannot be a local cache"; // C1
  return success();
}

size_t StateOp::findGroup(ArrayRef<runtime::PageGroup> groups,
                          CacheType cache) {
  runtime::PageGroup own = cache.getGroup();
  return llvm::find_if(groups,
                       [&](const runtime::PageGroup &group) {
                         return group.layout == own.layout &&
                                group.window == own.window;
                       }) -
         groups.begin();
}

SmallVector<runtime::PageGroup> StateOp::listGroups(ModuleOp module) {
  SmallVector<runtime::PageGroup> groups;
  for (StateOp state : module.getOps<StateOp>()) {
    auto cache = dyn_cast<CacheType>(state.getType());
    if (!cache)
      continue;
    if (size_t number = findGroup(groups, cache); number < groups.size())
      groups[number].pieces += cache.getHeads();
    else
      groups.push_back(cache.getGroup());
  }
  return groups;
}

int64_t StateOp::countRecurrentBytes(ModuleOp module) {
  int64_t bytes = 0;
  for (StateOp state : module.getOps<StateOp>())
    if (auto floats = dyn_cast<RecurrentType>(state.getType()))
      bytes += floats.getBytes();
  return bytes;
}

LogicalResult OpenOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto state = symbols.lookupNearestSymbolFrom<StateOp>(*this, getStateAttr());
  if (!state || state.getType() != getType()) // C1
    return emitOpError() << "expected a qfuse.state of this type";
  return success();
}
