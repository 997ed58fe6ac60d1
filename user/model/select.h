/* Percentiles of values that are used once, and so are not worth sorting. */
#pragma once

#include "base/buffer.h"

/*
 * The value at that share of the count, by nearest rank. It reorders the buffer, which holds
 * doubles. NAN if it is empty.
 */
double select_share(struct buffer *values, double share);

static inline void select_add(struct buffer *values, double value)
{
	*(double *)buffer_reserve(values, sizeof(value)) = value;
	values->size += sizeof(value);
}
