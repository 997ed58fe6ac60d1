#include "wire/inflater.h"

#include <errno.h>
#include <zlib.h>

/* Has zlib take gzip's header, or its own. */
#define AUTO_HEADER_WINDOW_BITS (15 + 32)
#define ZLIB_STATE_BYTES (40 * KIB)
#define CREDIT_NS_PER_BYTE (NS_PER_S / (int64_t)CREDIT_BYTES_PER_S)

struct inflater {
	struct share *share;
	z_stream zlib;
	size_t plain_bytes;
	size_t allowed_bytes; /* free, or paid for */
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

static bool may_go_on(struct inflater *inflater)
{
	struct budget *budget = inflater->share ? inflater->share->budget : NULL;

	if (budget && inflater->plain_bytes > inflater->allowed_bytes) {
		int64_t owed_bytes = (int64_t)(inflater->plain_bytes - inflater->allowed_bytes);
		int64_t paid_ns =
			MAX(budget->paid_ns, budget->now_ns) + owed_bytes * CREDIT_NS_PER_BYTE;

		if (paid_ns - budget->now_ns > CREDIT_S * NS_PER_S)
			return false;
		budget->paid_ns = paid_ns;
		inflater->allowed_bytes = inflater->plain_bytes;
	}
	return inflater->plain_bytes <= MAX_INFLATED_BYTES;
}

int inflater_feed(struct inflater *inflater, const char *data, size_t size,
		  int (*take)(void *context, const char *plain, size_t size), void *context)
{
	z_stream *zlib = &inflater->zlib;
	char plain[16 * KIB];
	int error = 0;

	inflater->allowed_bytes += size * FREE_INFLATION;
	zlib->next_in = (unsigned char *)data;
	zlib->avail_in = size;
	for (bool has_more = size; has_more && !error;) {
		zlib->next_out = (unsigned char *)plain;
		zlib->avail_out = sizeof(plain);

		int status = inflate(zlib, Z_SYNC_FLUSH);
		size_t plain_bytes = sizeof(plain) - zlib->avail_out;

		if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
			return -EINVAL;
		inflater->plain_bytes += plain_bytes;
		error = may_go_on(inflater) ? take(context, plain, plain_bytes) : -E2BIG;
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
