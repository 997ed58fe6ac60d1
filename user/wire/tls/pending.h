/*
 * A TLS record is seen twice: by the cipher's probe, and on its socket. Whichever half comes first
 * waits here for the other, under the record's tag. All zeros is empty.
 */
#pragma once

#include "base/table.h"
#include "bpf/records.h"
#include "wire/arrivals.h"

/* Past either, the oldest goes, and its connection has a gap. */
#define MAX_PENDING_BYTES (64 * MIB)
#define MAX_PENDING_AGE_NS (60 * NS_PER_S)

enum pending_kind {
	PENDING_ENCRYPTING, /* plaintext with no tag yet, so known by its thread and time */
	PENDING_ENCRYPTED,  /* plaintext that has yet to be written */
	PENDING_READ,	    /* a record that has yet to be decrypted */
};

struct pending_key {
	struct tls_seal seal;
	uint32_t pid, kind;
};

struct pending {
	struct pending_key key;
	int64_t time_ns;
	UT_hash_handle hh;

	/* Of one that was read. */
	uint64_t socket, serial;
	uint32_t payload_bytes;
	struct arrival first, last; /* of its first and last bytes; their times may be UNKNOWN */

	size_t size;
	char data[]; /* the plaintext, or how the payload begins */
};

struct pending_table {
	struct pending *by_key;
	size_t bytes;
};

struct pending_key pending_key_of(const void *tag, uint32_t pid, enum pending_kind kind);
struct pending *pending_new(int64_t time_ns, const void *data, size_t size);
/* It then owns the half. Two with one key cannot be told apart, so both are dropped. */
void pending_put(struct pending_table *table, struct pending_key key, struct pending *pending);
/* The caller frees it. NULL if there is none. */
struct pending *pending_take(struct pending_table *table, struct pending_key key);
void pending_expire(struct pending_table *table, int64_t now_ns);
