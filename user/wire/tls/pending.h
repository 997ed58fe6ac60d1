/*
 * Holds the first-seen side of each TLS record, plaintext or ciphertext, until the other side comes
 * with the same tag. tls.h explains the matching.
 */
#pragma once

#include "base/table.h"
#include "bpf/records.h"
#include "wire/arrivals.h"

/* Past either limit the oldest entry is dropped, which its connection sees as lost bytes. */
#define MAX_PENDING_BYTES (64 * MIB)
#define MAX_PENDING_AGE_NS (60 * NS_PER_S)

enum pending_kind {
	PENDING_ENCRYPTING, /* plaintext with no tag yet, keyed by its thread and time */
	PENDING_ENCRYPTED,  /* plaintext whose TLS record has not been written yet */
	PENDING_READ,	    /* a TLS record that has been read, and not yet decrypted */
};

struct pending_key {
	struct tls_seal seal;
	uint32_t pid, kind;
};

struct pending_side {
	struct pending_key key;
	int64_t time_ns;
	UT_hash_handle hh;

	/* Only for PENDING_READ. */
	uint64_t socket, serial; /* serial counts the connection's TLS records */
	uint32_t payload_bytes;
	struct arrival first, last; /* of its first and last bytes; a time may be UNKNOWN */

	size_t size;
	char data[]; /* the plaintext, or for PENDING_READ the payload's first bytes */
};

/* All zeros is empty. */
struct pending_table {
	struct pending_side *by_key;
	size_t bytes;
};

struct pending_key pending_key_of(const void *tag, uint32_t pid, enum pending_kind kind);
struct pending_side *pending_new(int64_t time_ns, const void *data, size_t size);
/* The table takes ownership. Two entries with one key cannot be told apart, so both are dropped. */
void pending_put(struct pending_table *table, struct pending_key key, struct pending_side *pending);
/* Removes an entry, which the caller frees. Returns NULL if there is none. */
struct pending_side *pending_take(struct pending_table *table, struct pending_key key);
void pending_expire(struct pending_table *table, int64_t now_ns);
