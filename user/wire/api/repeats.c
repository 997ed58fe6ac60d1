/* Checksums of the prefixes of request bodies. repeats.h explains the method. */
#include "wire/api/repeats.h"

#include <zlib.h>

#define FIRST_CHECK_BYTES 512
#define MOST_BYTES ((int64_t)MIB)

void repeat_feed(struct repeats *repeats, struct repeat *repeat, const char *data, size_t size)
{
	repeat->next_check = repeat->next_check ?: FIRST_CHECK_BYTES;
	while (size && repeat->next_check <= MOST_BYTES) {
		size_t taken = MIN(size, (size_t)(repeat->next_check - repeat->bytes));

		repeat->checksum = crc32(repeat->checksum, (const Bytef *)data, taken);
		repeat->bytes += (int64_t)taken;
		data += taken;
		size -= taken;
		if (repeat->bytes < repeat->next_check)
			return;

		uint32_t *slot = &repeats->checksums[repeat->checksum % REPEAT_SLOTS];

		if (*slot == repeat->checksum)
			repeat->repeated_bytes = repeat->bytes;
		*slot = repeat->checksum;
		repeat->next_check += repeat->next_check / 8;
	}
}
