#include "base/lru_map.h"

#include <stdlib.h>

#include "base/table.h"

struct ledger_entry {
	UT_hash_handle hh;
	size_t bytes;
	max_align_t data[]; /* and after it the name */
};

static void drop(struct ledger *ledger, struct ledger_entry *entry)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(ledger->entries, entry);
	free(entry);
}

static void *put_last(struct ledger *ledger, struct ledger_entry *entry)
{
	const char *name = (const char *)entry->data + entry->bytes;

	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_ADD_KEYPTR(hh, ledger->entries, name, strlen(name), entry);
	return entry->data;
}

static struct ledger_entry *entry_named(const struct ledger *ledger, const char *name)
{
	struct ledger_entry *entry;

	HASH_FIND_STR(ledger->entries, name, entry);
	return entry;
}

void *ledger_find(struct ledger *ledger, const char *name, size_t bytes)
{
	struct ledger_entry *entry = entry_named(ledger, name);

	if (!entry || entry->bytes != bytes)
		return NULL;
	if (!entry->hh.next)
		return entry->data;
	HASH_DEL(ledger->entries, entry);
	return put_last(ledger, entry);
}

void *ledger_add(struct ledger *ledger, const char *name, size_t bytes)
{
	size_t name_bytes = strlen(name) + 1;
	struct ledger_entry *entry = xzalloc(sizeof(*entry) + bytes + name_bytes);

	ledger_remove(ledger, name);
	if (HASH_COUNT(ledger->entries) == MAX_LEDGER_ENTRIES)
		drop(ledger, ledger->entries);
	entry->bytes = bytes;
	memcpy((char *)entry->data + bytes, name, name_bytes);
	return put_last(ledger, entry);
}

void ledger_remove(struct ledger *ledger, const char *name)
{
	struct ledger_entry *entry = entry_named(ledger, name);

	if (entry)
		drop(ledger, entry);
}

void ledger_free(struct ledger *ledger)
{
	struct ledger_entry *entry = ledger->entries;

	HASH_CLEAR(hh, ledger->entries);
	for (struct ledger_entry *next; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
}
