/* llama.cpp's llama-server. It is one process with no engine channel, so uprobes show its jobs. */
#pragma once

#include "engine/engine.h"

extern const struct engine llama_engine;
