/* The release of ttft. The Makefile reads it from here too. */
#pragma once

#define TTFT_VERSION "0.1.0"
