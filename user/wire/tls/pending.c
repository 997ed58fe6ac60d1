/* The table of TLS records that wait to be matched, bounded in size and age. */
#include "wire/tls/pending.h"

struct pending_key pending_key_of(const void *tag, uint32_t pid, enum pending_kind kind)
{
	struct pending_key key = { .pid = pid, .kind = kind };

	memcpy(&key.seal, tag, sizeof(key.seal));
	return key;
}

struct pending_side *pending_new(int64_t time_ns, const void *data, size_t size)
{
	struct pending_side *pending = xzalloc(sizeof(*pending) + size);

	pending->time_ns = time_ns;
	pending->size = size;
	memcpy(pending->data, data, size);
	return pending;
}

static struct pending_side *detach(struct pending_table *table, struct pending_side *pending)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(table->by_key, pending);
	table->bytes -= sizeof(*pending) + pending->size;
	return pending;
}

struct pending_side *pending_take(struct pending_table *table, struct pending_key key)
{
	struct pending_side *pending;

	/* NOLINTNEXTLINE(clang-analyzer-*) */
	HASH_FIND(hh, table->by_key, &key, sizeof(key), pending);
	return pending ? detach(table, pending) : NULL;
}

void pending_put(struct pending_table *table, struct pending_key key, struct pending_side *pending)
{
	struct pending_side *duplicate = pending_take(table, key);

	if (duplicate) {
		free(duplicate);
		free(pending);
		return;
	}
	pending->key = key;
	HASH_ADD(hh, table->by_key, key, sizeof(key), pending);
	table->bytes += sizeof(*pending) + pending->size;
	while (table->by_key && table->bytes > MAX_PENDING_BYTES)
		free(detach(table, table->by_key)); /* NOLINT(clang-analyzer-*) */
}

void pending_expire(struct pending_table *table, int64_t now_ns)
{
	/* NOLINTNEXTLINE(clang-analyzer-*) */
	while (table->by_key && table->by_key->time_ns < now_ns - MAX_PENDING_AGE_NS)
		free(detach(table, table->by_key));
}
