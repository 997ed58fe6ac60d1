/* vLLM's V1 engine. Each function here is documented in struct engine or struct engine_traits. */
#pragma once

#include "engine/engine.h"

extern const struct engine vllm_engine;
extern const struct grpc_method vllm_grpc_methods[];

enum process_kind vllm_process_kind(char *const *argv);
bool vllm_is_dependent(char *const *argv, char *const *outer);
int64_t vllm_rank(char *const *argv);
const char *vllm_config_path(char *const *argv);
int64_t vllm_scheduling(char *const *argv, const struct config *config, const char *version);
struct scheduler_habits vllm_habits(const char *version);

bool vllm_recognise(bool write, const struct zmtp_message *message, bool whole);
int vllm_decode(bool write, const struct zmtp_message *message, const struct origin *origin);
void vllm_decode_attachment(const struct zmtp_message *message, struct bytes attachment,
			    const struct origin *origin);

void vllm_name_job(const char *id, const char *external_id, struct job_name *name);
const char *vllm_key_of_response(const char *response_id);
