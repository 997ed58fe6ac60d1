/* Connects the timeline to the stages that are built on it: GPU attribution and diagnosis. */
#pragma once

#include "timeline/timeline.h"

/* A timeline whose records have their GPU time and their cause. Free it with timeline_free(). */
struct timeline *timeline_with_stages(record_handler *handler, void *context);
