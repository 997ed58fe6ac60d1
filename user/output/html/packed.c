/* A stream that deflates what is written to it, and writes that in base64. */
#include "output/html/packed.h"

#include <stdlib.h>
#include <zlib.h>

#define BASE64_LINE_BYTES 3072

struct packer {
	struct json *json;
	z_stream zlib;
	unsigned char bytes[BASE64_LINE_BYTES];
};

static void put_base64(struct json *json, const unsigned char *bytes, size_t size)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	char line[BASE64_LINE_BYTES / 3 * 4 + 1], *to = line;

	for (size_t at = 0; at < size; at += 3) {
		uint32_t bits = 0;

		for (size_t i = 0; i < 3; i++)
			bits = bits << 8 | (at + i < size ? bytes[at + i] : 0);
		for (size_t i = 0; i < 4; i++)
			*to++ = (char)(at + i <= size ? digits[bits >> (18 - 6 * i) & 63] : '=');
	}
	*to = '\0';
	json_text(json, NULL, line);
}

/* Compresses zlib's input. Each full buffer becomes a string of the array. */
static void pack(struct packer *packer, int flush)
{
	z_stream *zlib = &packer->zlib;
	int status = Z_OK;

	while (status == Z_OK && (zlib->avail_in || flush == Z_FINISH)) {
		status = deflate(zlib, flush);
		if (zlib->avail_out && status == Z_OK)
			continue;
		json_break(packer->json);
		put_base64(packer->json, packer->bytes, sizeof(packer->bytes) - zlib->avail_out);
		zlib->next_out = packer->bytes;
		zlib->avail_out = sizeof(packer->bytes);
	}
}

static ssize_t write_packed(void *cookie, const char *data, size_t size)
{
	struct packer *packer = cookie;

	packer->zlib.next_in = (unsigned char *)data;
	packer->zlib.avail_in = size;
	pack(packer, Z_NO_FLUSH);
	return (ssize_t)size;
}

static int close_packed(void *cookie)
{
	struct packer *packer = cookie;

	pack(packer, Z_FINISH);
	json_end(packer->json);
	deflateEnd(&packer->zlib);
	free(packer);
	return 0;
}

FILE *packed_open(struct json *json, const char *key)
{
	struct packer *packer = xzalloc(sizeof(*packer));
	FILE *file = NULL;

	*packer = (struct packer){ json, { .next_out = packer->bytes, BASE64_LINE_BYTES } };
	if (deflateInit(&packer->zlib, Z_DEFAULT_COMPRESSION) == Z_OK)
		file = fopencookie(
			packer, "w",
			(cookie_io_functions_t){ .write = write_packed, .close = close_packed });
	if (file) {
		json_begin_array(json, key);
	} else {
		deflateEnd(&packer->zlib);
		free(packer);
	}
	return file;
}
