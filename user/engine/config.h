/*
 * A server's YAML config file: its top-level keys, as PyYAML's safe_load() gives them. The file is
 * untrusted and is read with privilege, so aliases are never expanded and all else has a limit.
 */
#pragma once

#include "base/base.h"

#define MAX_CONFIG_BYTES MIB

struct config;

/* NULL if the text is not one YAML mapping, or is past a limit. An empty file has no keys. */
struct config *config_parse(const char *text, size_t size);
void config_free(struct config *config);

/* Keys count from 0, in the order of Python's dict. NULL past the last, or if config is NULL. */
const char *config_key(const struct config *config, size_t index);
/* That key's value, or NULL or UNKNOWN if it is of another type. */
const char *config_text(const struct config *config, size_t index);
int64_t config_integer(const struct config *config, size_t index);
int64_t config_boolean(const struct config *config, size_t index);
