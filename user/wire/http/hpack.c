/* Drives nghttp2's HPACK decoder. hpack.h explains how it starts midway. */
#include "wire/http/hpack.h"

#include <malloc.h>
#include <string.h>

/* An entry with no name and no value, to be added to the table. */
#define BLANK_ENTRY "\x40\x00\x00"
#define BLANK_ENTRY_BYTES 32

/* nghttp2's allocator. The sender controls the table's size, so it counts toward the budget. */
static void *reallocate(void *memory, size_t size, void *share)
{
	size_t old_bytes = malloc_usable_size(memory);

	memory = xrealloc(memory, size);
	share_resize(share, old_bytes, malloc_usable_size(memory));
	return memory;
}

static void *allocate(size_t size, void *share)
{
	return reallocate(NULL, size, share);
}

static void *allocate_zeros(size_t count, size_t size, void *share)
{
	return memset(allocate(count * size, share), 0, count * size);
}

static void release(void *memory, void *share)
{
	share_free(share, memory, malloc_usable_size(memory));
}

static void take_header(struct head *head, const nghttp2_nv *header)
{
	const char *name = (const char *)header->name, *value = (const char *)header->value;

	head->has_gaps |= !header->namelen;
	/* An entry that takes its name from a blank entry is unknown too. */
	if (!header->namelen)
		return;
	if (header->namelen == strlen(":path") && !memcmp(name, ":path", header->namelen)) {
		/* One byte can repeat a long entry, so scan no more of it than is kept. */
		head_add_target(head, value, MIN(header->valuelen, MAX_KEPT_HEADER_BYTES + 1));
		return;
	}
	head_add_name(head, name, header->namelen);
	head_add_value(head, value, header->valuelen);
	head_end_header(head);
}

static void inflate_bytes(struct hpack *hpack, struct head *head, const char *data, size_t size,
			  bool is_last)
{
	for (int flags = NGHTTP2_HD_INFLATE_EMIT;
	     !hpack->has_failed && flags & NGHTTP2_HD_INFLATE_EMIT;) {
		nghttp2_nv header;
		ssize_t taken = nghttp2_hd_inflate_hd2(hpack->inflater, &header, &flags,
						       (const uint8_t *)data, size, is_last);

		hpack->has_failed = taken < 0;
		if (hpack->has_failed)
			return;
		data += taken;
		size -= taken;
		if (head && flags & NGHTTP2_HD_INFLATE_EMIT)
			take_header(head, &header);
	}
}

static void start(struct hpack *hpack)
{
	hpack->memory =
		(nghttp2_mem){ hpack->share, allocate, release, allocate_zeros, reallocate };
	hpack->has_failed =
		nghttp2_hd_inflate_new2(&hpack->inflater, &hpack->memory) ||
		nghttp2_hd_inflate_change_table_size(hpack->inflater, MAX_HPACK_TABLE_BYTES);
	if (!hpack->missed_earlier || hpack->has_failed)
		return;
	for (int i = 0; i < NGHTTP2_DEFAULT_HEADER_TABLE_SIZE / BLANK_ENTRY_BYTES; i++)
		inflate_bytes(hpack, NULL, BLANK_ENTRY, sizeof(BLANK_ENTRY) - 1, false);
	nghttp2_hd_inflate_end_headers(hpack->inflater);
}

void hpack_feed(struct hpack *hpack, struct head *head, const char *data, size_t size)
{
	if (hpack->penalty_blocks > (MAX_HPACK_FAILURES - 1) * BLOCKS_PER_FAILURE) {
		head->has_gaps = true;
		return;
	}
	if (!hpack->inflater)
		start(hpack);
	inflate_bytes(hpack, head, data, size, false);
}

void hpack_end_block(struct hpack *hpack, struct head *head)
{
	hpack->penalty_blocks -= hpack->penalty_blocks > 0;
	if (!hpack->inflater)
		return;
	inflate_bytes(hpack, head, "", 0, true);
	nghttp2_hd_inflate_end_headers(hpack->inflater);
	if (!hpack->has_failed)
		return;
	head->has_gaps = true;
	hpack_free(hpack);
	*hpack = (struct hpack){ hpack->share, hpack->penalty_blocks + BLOCKS_PER_FAILURE,
				 .missed_earlier = true };
}

void hpack_free(struct hpack *hpack)
{
	if (hpack->inflater)
		nghttp2_hd_inflate_del(hpack->inflater);
}
