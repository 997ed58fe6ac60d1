/* zlib's inflate, with its output charged to the budget. */
#include "wire/codec/inflater.h"

#include <errno.h>
#include <zlib.h>

/* Makes zlib accept a gzip header or a zlib header. */
#define AUTO_HEADER_WINDOW_BITS (15 + 32)
#define ZLIB_STATE_BYTES (40 * KIB)
#define CREDIT_NS_PER_BYTE (NS_PER_S / (int64_t)CREDIT_BYTES_PER_S)

struct inflater {
	struct share *share;
	z_stream zlib;
	size_t inflated_bytes;
	size_t allowed_bytes; /* output that is free, or has been charged to the credit */
	bool is_whole;
};

struct inflater *inflater_new(struct share *share)
{
	struct inflater *inflater = share_allocate(share, sizeof(*inflater));

	inflater->share = share;
	share_resize(share, 0, ZLIB_STATE_BYTES);
	inflateInit2(&inflater->zlib, AUTO_HEADER_WINDOW_BITS);
	return inflater;
}

void inflater_free(struct inflater *inflater)
{
	if (!inflater)
		return;
	inflateEnd(&inflater->zlib);
	share_resize(inflater->share, ZLIB_STATE_BYTES, 0);
	share_free(inflater->share, inflater, sizeof(*inflater));
}

/* How many more bytes the inflater may produce now. */
static size_t room_of(const struct inflater *inflater)
{
	const struct budget *budget = inflater->share ? inflater->share->budget : NULL;
	size_t most_bytes = MAX_INFLATED_BYTES;

	if (budget) {
		int64_t credit_ns =
			CREDIT_S * NS_PER_S - MAX(budget->repaid_ns - budget->now_ns, 0);

		most_bytes =
			MIN(most_bytes, inflater->allowed_bytes + credit_ns / CREDIT_NS_PER_BYTE);
	}
	return most_bytes > inflater->inflated_bytes ? most_bytes - inflater->inflated_bytes : 0;
}

static void pay_for(struct inflater *inflater, size_t bytes)
{
	inflater->inflated_bytes += bytes;
	if (!inflater->share || inflater->inflated_bytes <= inflater->allowed_bytes)
		return;

	struct budget *budget = inflater->share->budget;
	int64_t owed_bytes = (int64_t)(inflater->inflated_bytes - inflater->allowed_bytes);

	budget->repaid_ns =
		MAX(budget->repaid_ns, budget->now_ns) + owed_bytes * CREDIT_NS_PER_BYTE;
	inflater->allowed_bytes = inflater->inflated_bytes;
}

int inflater_feed(struct inflater *inflater, const char *data, size_t size,
		  int (*take)(void *context, const char *inflated, size_t size), void *context)
{
	z_stream *zlib = &inflater->zlib;
	char inflated[16 * KIB];
	int error = 0;

	inflater->allowed_bytes += size * FREE_INFLATION;
	zlib->next_in = (unsigned char *)data;
	zlib->avail_in = size;
	for (bool has_more = size; has_more && !error;) {
		/* Ask for one byte more than is allowed, to see whether the limit is passed. */
		size_t room = room_of(inflater), asked_bytes = MIN(room + 1, sizeof(inflated));

		zlib->next_out = (unsigned char *)inflated;
		zlib->avail_out = asked_bytes;

		int status = inflate(zlib, Z_SYNC_FLUSH);
		size_t inflated_bytes = asked_bytes - zlib->avail_out;

		pay_for(inflater, MIN(inflated_bytes, room));
		if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
			return -EINVAL;
		error = inflated_bytes <= room ? take(context, inflated, inflated_bytes) : -E2BIG;
		inflater->is_whole = status == Z_STREAM_END;
		has_more = zlib->avail_in || (!zlib->avail_out && !inflater->is_whole);
		if (inflater->is_whole)
			inflateReset(zlib);
	}
	return error;
}

bool inflater_is_whole(const struct inflater *inflater)
{
	return inflater->is_whole;
}
