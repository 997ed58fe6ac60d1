/* llama.cpp's llama-server. It is one process with no link to read, so its calls are probed. */
#pragma once

#include "engine/engine.h"

enum process_kind llama_process_kind(char *const *argv);
bool llama_is_dependent(char *const *argv, char *const *outer);
extern const struct call_reader llama_calls;
