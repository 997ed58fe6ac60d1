/* The causes that lie in the engine's queue and batches. */
#pragma once

#include "diagnose/blame.h"
#include "timeline/request_context.h"

/* Fills in the causes that lie in the engine's queue and batches. */
void context_blame_engine(const struct request_context *whole, const struct record *record,
			  struct blame blames[CAUSES]);
