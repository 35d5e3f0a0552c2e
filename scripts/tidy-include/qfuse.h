/* Stands in for the header that qfuse writes beside its programs. */
#include "qfuse/ABI/Api.h"
#include "qfuse/ABI/TextApi.h"

#include "qfuse/ABI/AdapterApi.h"
#include "qfuse/ABI/EmbedApi.h"
