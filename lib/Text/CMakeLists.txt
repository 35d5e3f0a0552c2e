qfuse_embed(EmbeddedUnicode.cpp getUnicodeFile ${CMAKE_CURRENT_SOURCE_DIR}/Unicode.json)

qfuse_library(Text
  Builtins.cpp
  CompileTokenizer.cpp
  Dfa.cpp
  Expressions.cpp
  Generation.cpp
  GgufVocabulary.cpp
  Lexer.cpp
  Parts.cpp
  Pattern.cpp
  Probe.cpp
  SentencePiece.cpp
  Statements.cpp
  TableWriter.cpp
  Text.cpp
  TokenizerJson.cpp
  Unicode.cpp
  EmbeddedUnicode.cpp
  LINKS QFuseCheckpoint QFuseRuntime)
