//===- UnreadKeys.cpp - The keys that no architecture asked for -----------===//
//
// Forks of an architecture keep its `model_type` and add keys of their own. We
// cannot know them all, so a name that speaks of the mathematics is refused,
// and any other gets a warning.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

/// Keys that concern training, generation, storage or other tools.
static constexpr StringLiteral kHarmless =
    R"(^_|_version$|_token_id$|dropout|pdrop|^return_|^task_|^quantiz|^compression_|)"
    R"(^output_(attentions|hidden_states|past|router_logits|scores)$|)"
    R"(^router_aux_loss_coef$|^drop_path_rate$|^initializer_factor$|^mtp_|)"
    R"(_dtype$|_token_(index|len)$|_token$|_loss(_|$)|^gradient_checkpointing|^fuse_|)"
    R"(^(use_)?flash_att|^(attn_impl|max_window_layers|name_or_path|num_labels|)"
    R"(max_new_tokens|max_seq_len|max_sequence_length|model_max_length|seq_length)$|)"
    R"(^sbert_|^sentence_transformers$|)"
    R"(^unsloth_|^transformers|_implementation$|^use_(cache|bfloat16)$|)"
    R"(^(architectures|auto_map|dtype|torch_dtype|initializer_range|pretraining_tp|)"
    R"(model_type|tie_word_embeddings|tokenizer_class|is_llama_config|id2label|)"
    R"(label2id|problem_type|prefix|torchscript|is_decoder|finetuning_task|)"
    R"(tf_legacy_loss|chunk_size_feed_forward|pruned_heads|tie_encoder_decoder|)"
    R"(max_length|min_length|temperature|top_k|top_p|typical_p|do_sample|)"
    R"(early_stopping|num_beams|num_beam_groups|num_return_sequences|)"
    R"(bad_words_ids|remove_invalid_values)$|_penalty$|ngram_size$|suppress_tokens$)";

static constexpr StringLiteral kMathematical =
    "softcap|multiplier|scal|rope|rotary|window|alibi|norm|clip|activation|"
    "expert|attention|attn|causal|residual|layer_types|logit|position_emb|"
    "parallel_block|per_layer_config|bidirectional|nope|sink|swiglu_limit";

/// Switches that are on by default, so false changes the model. Any other
/// switch is harmless when false.
static constexpr StringLiteral kOnByDefault =
    "(^|_)(rope|rotary|causal|rotary_emb[a-z]*|pos_emb[a-z]*)$|^scale_attn_"
    "weights$";

/// Factors that do nothing at 1, and sizes of modules that are absent at 0. An
/// attention's multiplier stands in the place of 1 / sqrt(head size).
static constexpr StringLiteral kIdleAtOne =
    "^(?!.*(attention|attn|query|depth)).*(multiplier|scale|scaling(_factor)?|"
    "rope_ratio)$";
static constexpr StringLiteral kIdleAtZero = "expert|softcap";

/// Keys whose strings choose a behaviour. Under any other key, a string is a
/// remark.
static constexpr StringLiteral kChoice =
    "^[a-z]+$|(type|mode|style|variant|method|fn|func|function|activation)$";

/// Whether the value asks for what a model without that key does.
static bool isIdle(StringRef key, const Json &value) {
  return value == false || value == "rope" || value == "rotary" ||
         value.empty() ||
         (value == 1 && Regex::matchesBuiltIn(kIdleAtOne, key)) ||
         (value == 0 && Regex::matchesBuiltIn(kIdleAtZero, key));
}

void qfuse::checkOuterKeys(Submodel &submodel, Keys outer, Keys inner) {
  submodel.forward.build =
      [build = std::move(submodel.forward.build), outer = std::move(outer),
       inner = std::move(inner)](Graph &graph,
                                 const ForwardPass::Setting &setting) mutable {
        build(graph, setting);
        // Some tools repeat the inner keys outside.
        for (const std::string &key : outer.findUnread())
          if (outer.has(key) && inner.has(key) &&
              *outer.peek(key) == *inner.peek(key))
            outer.any(key);
        checkUnreadKeys(outer, setting.source, setting.log);
      };
}

void qfuse::checkUnreadKeys(Keys config, StringRef source, Log &log) {
  SmallVector<std::string> unknown;
  for (const std::string &key : config.findUnread()) {
    const Json *value = config.peek(key);
    if (value && *value == false && Regex::matchesBuiltIn(kOnByDefault, key))
      config.reject(
          key,
          "is false, and qfuse does not support that in this architecture");
    if (!value || isIdle(key, *value) || Regex::matchesBuiltIn(kHarmless, key))
      continue;
    if (Regex::matchesBuiltIn(kMathematical, key) &&
        (!value->is_string() || Regex::matchesBuiltIn(kChoice, key)))
      config.refuse(key, "it in this architecture");
    else
      unknown.push_back("'" + config.pathOf(key) + "'");
  }
  if (!unknown.empty())
    log.warning(source + ": the forward pass ignores the unknown " +
                (unknown.size() == 1 ? "key " : "keys ") +
                llvm::join(unknown, ", "));
}
