/* Makes HTTP/2 frames for the rig. */
#include "tests/unit/frames.h"

struct peers peers;

void h2_start(bool midway, size_t piece_bytes)
{
	rig_start();
	rig.piece_bytes = piece_bytes;
	rig.is_midway = midway;
	rig_connect(0);
	for (int sender = 0; sender < 2; sender++)
		assert_int_equal(nghttp2_hd_deflate_new(&peers.deflaters[sender], 64 * KIB), 0);
	if (midway)
		return;
	h2_frame(0, SERVER, NGHTTP2_SETTINGS, 0, 0, "", 0);
	rig_receive(0, NGHTTP2_CLIENT_MAGIC);
	h2_frame(0, CLIENT, NGHTTP2_SETTINGS, 0, 0, "", 0);
}

void h2_finish(double ms)
{
	for (int sender = 0; sender < 2; sender++)
		nghttp2_hd_deflate_del(peers.deflaters[sender]);
	peers = (struct peers){};
	rig_finish(ms);
}

void h2_bytes(double ms, enum sender sender, const void *data, size_t size)
{
	if (peers.is_unseen)
		return;
	if (sender == SERVER) {
		rig_write_bytes(ms, data, size);
		return;
	}
	rig_arrive(ms, size, 0);
	rig_read_bytes(ms, data, size);
}

void h2_frame(double ms, enum sender sender, int type, int flags, uint32_t stream, const void *data,
	      size_t size)
{
	uint8_t header[] = { size >> 16,   size >> 8,	 size,	      type,  flags,
			     stream >> 24, stream >> 16, stream >> 8, stream };
	struct buffer frame = {};

	buffer_append(&frame, header, sizeof(header));
	buffer_append(&frame, data, size);
	h2_bytes(ms, sender, frame.data, frame.size);
	buffer_free(&frame);
}

size_t h2_deflate(enum sender sender, const char *const *headers, uint8_t *to, size_t capacity)
{
	nghttp2_nv list[8];
	size_t count = 0;

	for (; *headers; headers += 2)
		list[count++] = (nghttp2_nv){ (uint8_t *)headers[0], (uint8_t *)headers[1],
					      strlen(headers[0]), strlen(headers[1]) };

	ssize_t size = nghttp2_hd_deflate_hd(peers.deflaters[sender], to, capacity, list, count);

	assert_true(size > 0);
	return size;
}

void h2_headers(double ms, enum sender sender, int flags, uint32_t stream,
		const char *const *headers)
{
	uint8_t block[8 * KIB];

	h2_frame(ms, sender, NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, stream, block,
		 h2_deflate(sender, headers, block, sizeof(block)));
}

void h2_data(double ms, enum sender sender, int flags, uint32_t stream, const char *text)
{
	h2_frame(ms, sender, NGHTTP2_DATA, flags, stream, text, strlen(text));
}

void h2_reset(double ms, enum sender sender, uint32_t stream)
{
	h2_frame(ms, sender, NGHTTP2_RST_STREAM, 0, stream, "\0\0\0\x08", 4);
}

size_t record_named(const char *request_id)
{
	size_t i = 0;

	while (i < rig.count && strcmp(rig.records[i].text[F_REQUEST_ID] ?: "", request_id) != 0)
		i++;
	assert_true(i < rig.count);
	return i;
}
