/* llama.cpp's llama-server. It is one process with no link to read, so its calls are probed. */
#pragma once

#include "engine/engine.h"

enum process_role llama_role(char *const *argv);
void llama_name_job(const char *id, const char *external_id, struct job_name *name);
extern const struct call_reader llama_calls;
