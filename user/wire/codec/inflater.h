/*
 * Decompresses gzip or deflate as it streams by, within limits.
 *
 * A small body can expand a thousandfold, and so waste ttft's time. Output of up to FREE_INFLATION
 * times the compressed size is always allowed. Any more draws on a credit that all of a server's
 * connections share, which refills at CREDIT_BYTES_PER_S and holds CREDIT_S seconds' worth.
 */
#pragma once

#include "wire/budget.h"

#define MAX_INFLATED_BYTES (256 * MIB) /* of one body */
#define FREE_INFLATION 16
#define CREDIT_BYTES_PER_S (4 * MIB)
#define CREDIT_S 8

struct inflater;

struct inflater *inflater_new(struct share *share);
void inflater_free(struct inflater *inflater);
/*
 * Passes the decompressed bytes to take, and stops at an error from take. Returns that error,
 * -EINVAL for bytes that do not decompress, or -E2BIG past a limit.
 */
int inflater_feed(struct inflater *inflater, const char *data, size_t size,
		  int (*take)(void *context, const char *inflated, size_t size), void *context);
/* Whether the bytes so far end a compressed stream. In gzip, another stream may follow. */
bool inflater_is_whole(const struct inflater *inflater);
