/* The model's curves of p99 TTFT, for the page's model.js. */
#pragma once

#include "diagnose/advisor.h"
#include "output/json/writer.h"

/* Writes null if there is no model, or if it fails its check. advisor may be NULL. */
void html_curves_put(struct json *json, const char *key, const struct advisor *advisor);
