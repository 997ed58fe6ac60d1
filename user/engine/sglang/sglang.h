/* SGLang. Each function here is documented in struct engine or struct engine_traits. */
#pragma once

#include "engine/engine.h"

extern const struct engine sglang_engine;
extern const struct grpc_method sglang_grpc_methods[];

enum process_kind sglang_process_kind(char *const *argv);
int64_t sglang_rank(char *const *argv);
const char *sglang_config_path(char *const *argv);
int64_t sglang_scheduling(char *const *argv, const struct config *config, const char *version);

bool sglang_recognise(bool write, const struct zmtp_message *message, bool whole);
int sglang_decode(bool write, const struct zmtp_message *message, const struct origin *origin);
