/*
 * Holds what ttft read of an engine against what its HTTP replies say. Neither an engine's messages
 * nor the structs that probes read are an interface, so a new release can change them without a
 * sign.
 */
#pragma once

#include "timeline/request.h"

/* For a final request. If the two disagree, it is marked as misread, and loses the engine's
 * figures. */
void check_reading(struct request *request, const struct jobs *jobs);
