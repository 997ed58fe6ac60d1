/* What the adapters remember of a request between its messages and calls, by a name of theirs. */
#pragma once

#include "base/base.h"

/* Past this, the entry that was used longest ago is forgotten. */
#define MAX_LEDGER_ENTRIES 65536

/* All zeros is empty. */
struct ledger {
	struct ledger_entry *entries;
};

/* NULL unless that name has an entry of that size. It lasts until the next is added. */
void *ledger_find(struct ledger *ledger, const char *name, size_t bytes);
/* Gives zeros, in place of any entry of that name. */
void *ledger_add(struct ledger *ledger, const char *name, size_t bytes);
void ledger_remove(struct ledger *ledger, const char *name);
void ledger_free(struct ledger *ledger);
