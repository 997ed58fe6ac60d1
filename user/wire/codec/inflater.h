/* Undoes gzip or deflate as it streams by. That can expand a thousandfold, so it has limits. */
#pragma once

#include "wire/budget.h"

#define MAX_INFLATED_BYTES (256 * MIB)
/* What goes beyond this many times the packed size comes out of a credit that all share. */
#define FREE_INFLATION 16
#define CREDIT_BYTES_PER_S (4 * MIB)
#define CREDIT_S 8

struct inflater;

struct inflater *inflater_new(struct share *share);
void inflater_free(struct inflater *inflater);
/*
 * Gives take the plain bytes, until that returns an error. Its own are -EINVAL for bytes that do
 * not inflate, and -E2BIG past a limit.
 */
int inflater_feed(struct inflater *inflater, const char *data, size_t size,
		  int (*take)(void *context, const char *inflated, size_t size), void *context);
/* Whether the bytes so far end where a stream does. Another may follow, as in gzip. */
bool inflater_is_whole(const struct inflater *inflater);
