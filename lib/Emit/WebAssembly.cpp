//===- WebAssembly.cpp - A module, and the JavaScript around it -----------===//

#include "qfuse/Emit/Backend.h"

#include "qfuse/Support/Embedded.h"
#include "llvm/Support/LEB128.h"

using namespace qfuse;

/// For the stack, the constants and the tables. The rest grows as it is used.
static constexpr int64_t kWasmPageBytes = 65536, kFirstWasmPages = 128;

static Expected<std::string> linkWasm(StringRef object) {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  QFUSE_ASSIGN(std::string input, folder.write("model.o", object));
  std::string output = folder.locate("model.wasm");
  // A shared memory works without isolation too. It just cannot be sent then.
  QFUSE_TRY(runLinker(
      {input, "-o", output, "--no-entry", "--export-all",
       "--export=__stack_pointer", "--import-memory", "--shared-memory",
       "--max-memory=4294967296",
       formatv("--initial-memory={0}", kFirstWasmPages * kWasmPageBytes),
       "--stack-first", "-z", "stack-size=1048576"},
      "wasm-ld"));
  return readFile(output);
}

static std::string makeCustomSection(StringRef name, StringRef contents) {
  std::string section(1, '\0');
  llvm::raw_string_ostream out(section);
  llvm::encodeULEB128(
      llvm::getULEB128Size(name.size()) + name.size() + contents.size(), out);
  llvm::encodeULEB128(name.size(), out);
  out << name << contents;
  return section;
}

Expected<std::string>
qfuse::linkWebAssembly(ArrayRef<std::string> objects, const Target &target,
                       const WeightsDirectory &directory) {
  constexpr size_t kHeaderBytes = 8;
  QFUSE_ASSIGN(std::string module, linkWasm(objects.back()));
  module.insert(kHeaderBytes,
                makeCustomSection(kDirectorySection, directory.text));
  for (auto [object, variant] :
       llvm::zip(objects.drop_back(), target.variants)) {
    QFUSE_ASSIGN(std::string own, linkWasm(object));
    module += makeCustomSection(variant.name, own);
  }
  return module;
}

std::string qfuse::makeJavaScript(StringRef stem, const Target &target,
                                  const WeightsDirectory &directory) {
  std::string text(getRuntimeFile("Module.js"));
  auto fill = [&](StringRef place, const Twine &value) {
    text.replace(text.find(place), place.size(), value.str());
  };
  fill("@WEIGHTS_BYTES@", Twine(directory.header.fileBytes));
  fill("@FIRST_PAGES@", Twine(kFirstWasmPages));
  fill("@VARIANTS@",
       llvm::join(llvm::map_to_vector(target.variants,
                                      std::mem_fn(&InstructionSet::name)),
                  " "));
  fill("\"@NAME@\"",
       Json(stem).dump(-1, ' ', true, Json::error_handler_t::replace));
  return text;
}
