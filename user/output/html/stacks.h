/* The stacks that held the page's slowest requests up. */
#pragma once

#include "analysis/profile.h"
#include "output/json/writer.h"

/* Writes the object that page/stacks.js reads. profile may be NULL. */
void html_stacks_put(struct json *json, const char *key, const struct profile *profile);
