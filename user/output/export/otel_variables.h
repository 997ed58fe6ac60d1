/* Reads OpenTelemetry's environment variables. */
#pragma once

#include "base/buffer.h"

#define VARIABLE_NAME_BYTES 64

/* NULL if it is unset or empty. */
const char *otel_variable(const char *name);
/*
 * The value of OTEL_EXPORTER_OTLP_TRACES_<setting>, or else of OTEL_EXPORTER_OTLP_<setting>, or
 * NULL. name gets the variable that it came from.
 */
const char *otel_exporter_variable(const char *setting, char name[VARIABLE_NAME_BYTES]);

struct otel_pair {
	const char *key, *value;
};

/*
 * Reads a variable of the form "KEY=VALUE,..." into pairs, which point into *text. The caller frees
 * both. Returns 0, or -EDESTADDRREQ after logging why.
 */
int otel_read_pairs(const char *name, char **text, struct buffer *pairs);
