/*
 * Says whose request it is, as --tenant asks: by a header, by the body's "user", or by its API key.
 * Without that option nothing of the kind is read.
 *
 * An API key never leaves the parser. Its tenant is the start of its BLAKE2b hash, keyed with a
 * secret that no output holds, so a capture cannot be used to test a guess of the key.
 */
#pragma once

#include "wire/codec/json.h"
#include "wire/http/headers.h"

#define TENANT_BYTES JSON_STRING_BYTES

/* Takes the value of --tenant, for the whole process. On a bad one, logs why and returns -EINVAL.
 */
int tenant_choose(const char *source);

/* These return NULL unless the tenant is to come from there, and is there. */
const char *tenant_of_head(const struct head *head, char to[TENANT_BYTES]);
const char *tenant_of_body(struct json body, char to[TENANT_BYTES]);
