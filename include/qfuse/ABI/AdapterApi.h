/* The adapters that --lora gave an object, by their names. A new context or
 * chat has the first. Wherever a name is taken, "" is the model with no
 * adapter. */
#ifndef QFUSE_API_2_ADAPTERS
#define QFUSE_API_2_ADAPTERS

/* NOLINTBEGIN: this is C. */

#ifdef __cplusplus
extern "C" {
#endif

/* The names last as long as the object. An index out of range gives NULL. */
int64_t qfuse_model_adapter_count(const qfuse_model *model);
const char *qfuse_model_adapter(const qfuse_model *model, int64_t index);

/* Only an empty context can change its adapter, since that shapes its keys and
 * values. So it also copies and loads only tokens of its own adapter. */
qfuse_status qfuse_context_set_adapter(qfuse_context *context,
                                       const char *name);
const char *qfuse_context_adapter(const qfuse_context *context);

/* The messages stay. With another adapter, an answer that is under way ends
 * where it is, and the next one evaluates them all again. */
qfuse_status qfuse_chat_set_adapter(qfuse_chat *chat, const char *name);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif /* QFUSE_API_2_ADAPTERS */
