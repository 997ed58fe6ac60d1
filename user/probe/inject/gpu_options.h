/* How the user wants the GPU traced. */
#pragma once

#include <stdbool.h>

#include "cupti/records.h"

/* In the order of their enums. */
#define GPU_MODE_CHOICES "full or light"
#define GPU_DETACH_CHOICES "auto, finalize or keep"

struct gpu_options {
	bool is_on;
	int64_t window_ns; /* 0 for the mode's default */
	enum agent_mode mode;
	enum agent_detach detach;
};
