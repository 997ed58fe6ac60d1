/* llama.cpp's llama-server. It is one process with no link to read, so its calls are probed. */
#pragma once

#include "engine/engine.h"

extern const struct engine llama_engine;
