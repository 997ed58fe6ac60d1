/* Fuzzes wire/: TLS, HTTP/1 and 2, gRPC, SSE, JSON, the APIs and ZMTP. Each step is one record. */
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "tests/fuzz/fuzz.h"
#include "wire/http/tenant.h"
#include "wire/sockets.h"

struct offsets {
	uint32_t arrived, read, written, sent;
};

static void mute(void *context, uint64_t socket)
{
	(void)context, (void)socket;
}

static int64_t probe(void *context, int pid, bool is_client)
{
	(void)context, (void)pid, (void)is_client;
	return 1;
}

/* Fills in the offsets as the kernel would. Returns false if the kernel makes no such record. */
static bool place(struct socket_record *record, struct offsets *at, int options)
{
	uint32_t gap = options & STEP_AFTER_GAP;

	switch (record->kind) {
	case RECORD_OPEN:
		record->offset = at->read;
		return record->length == sizeof(struct socket_peer);
	case RECORD_SEGMENT:
		record->offset = at->arrived + gap;
		at->arrived = record->offset + record->length;
		return true;
	case RECORD_READ:
		record->offset = at->read + gap;
		at->read = record->offset + record->length;
		return record->length;
	case RECORD_WRITE:
		record->offset = at->written + gap;
		at->written = record->offset + record->length;
		record->sent_offset = at->sent = options & STEP_HELD ? at->sent : at->written;
		return record->length;
	case RECORD_TRANSMITTED:
		record->offset = at->sent;
		record->length = at->written - at->sent;
		at->sent = at->written;
		return true;
	case RECORD_ENCRYPTING:
	case RECORD_ENCRYPTED:
	case RECORD_DECRYPTED:
		record->socket = 0;
		return record->length >= sizeof(struct tls_seal);
	case RECORD_SERVICE_WAIT:
		record->sent_ns -= (uint64_t)options * SCRIPT_TICK_NS;
		return record->length >= sizeof(struct service_wait_record);
	default:
		return record->kind < RECORD_CALL;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes input = { (const char *)data, size }, step;
	struct offsets offsets[SCRIPT_SOCKETS] = {};
	struct lru_map remembered = {};
	struct sockets *sockets = sockets_new(&(struct sockets_options){
		fuzz_start_timeline(), engine_channels(&remembered), mute, probe });

	tenant_choose((const char *[]){ "user", "key", "header:user-agent" }[size % 3]);
	for (struct step_head head; fuzz_next_step(&input, &head, &step); free((char *)step.data)) {
		int64_t time_ns = SCRIPT_START_NS + head.ticks * SCRIPT_TICK_NS;
		struct socket_record record = { time_ns,
						1 + head.socket % SCRIPT_SOCKETS,
						time_ns,
						.pid = 1,
						.length = step.size,
						.rtt_us = 200,
						.kind = head.kind,
						.flags = head.flags };

		if (place(&record, &offsets[record.socket - 1], head.options))
			sockets_take(sockets, &record, step.data);
	}
	sockets_unread(sockets, 0, 2 * SCRIPT_START_NS);
	sockets_expire(sockets, 2 * SCRIPT_START_NS, size % 2);
	sockets_free(sockets);
	lru_map_free(&remembered);
	fuzz_finish_timeline();
	return 0;
}
