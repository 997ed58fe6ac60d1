/* TensorRT-LLM. Each function here is documented in struct engine or struct engine_traits. */
#pragma once

#include "engine/engine.h"

#define TURN_ON_TIMES "set return_perf_metrics: true in the server's options file"

extern const struct engine trtllm_engine;

enum process_kind trtllm_process_kind(char *const *argv);
int64_t trtllm_port(char *const *argv);
const char *trtllm_config_path(char *const *argv);
int64_t trtllm_scheduling(char *const *argv, const struct config *config, const char *version);
bool trtllm_reports_times(char *const *argv, const struct config *config);

bool trtllm_recognise(bool write, const struct zmtp_message *message, bool whole);
int trtllm_decode(bool write, const struct zmtp_message *message, const struct origin *origin);

void trtllm_name_job(const char *id, const char *external_id, struct job_name *name);
const char *trtllm_key_of_response(const char *response_id);

extern const struct call_reader trtllm_calls;
