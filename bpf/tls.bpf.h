/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Uprobes on OpenSSL that copy the plaintext of each TLS record, with the authentication tag that
 * ends the record on the wire. The parser uses the tag to find the plaintext's socket.
 *
 * OpenSSL encrypts and decrypts a record in place, right after the record's header. So the result
 * of one call can be read at the entry of the next, and no return probe is needed:
 *   - Sending: the cipher's update call has the plaintext, and the BIO_write() that follows has the
 *     finished record with its tag.
 *   - Receiving: the update call has the tag, and the cipher's next call has the plaintext.
 */
#pragma once

#include "bpf/calls.bpf.h"
#include "bpf/syscall.bpf.h"
#include "bpf/tcp.bpf.h"

#define MAX_TLS_THREADS 16384
#define TLS_VERSION 0x0303

struct tls_header {
	__u8 type;
	__be16 version, length;
} __attribute__((packed));

/* The first fields of EVP_CIPHER_CTX, from OpenSSL 1.1 to 3. */
struct cipher_context {
	__u64 cipher, engine;
	int encrypts;
};

/* The record that a thread's cipher is working on. */
struct cipher_call {
	const __u8 *payload; /* or NULL */
	__u64 time_ns;
	__u64 tag[2]; /* when decrypting */
	__u32 bytes, record_bytes;
	bool encrypts;
};

MAP(cipher_calls, BPF_MAP_TYPE_LRU_HASH, __u64, struct cipher_call, MAX_TLS_THREADS);

struct tls_record {
	struct socket_record head;
	struct tls_seal seal;
};

static __always_inline struct cipher_call *thread_call(bool may_add)
{
	__u64 thread = bpf_get_current_pid_tgid();
	struct cipher_call *call = bpf_map_lookup_elem(&cipher_calls, &thread), none;

	if (call || !may_add)
		return call;
	__builtin_memset(&none, 0, sizeof(none));
	bpf_map_update_elem(&cipher_calls, &thread, &none, BPF_NOEXIST);
	return bpf_map_lookup_elem(&cipher_calls, &thread);
}

/*
 * Detects TLS from a connection's first read or write. That is a hello, or application data if the
 * connection is older than the trace. A client's hello can also come later, after a proxy's
 * CONNECT.
 */
static __always_inline void look_for_tls(const struct sock *sk, struct socket_state *state,
					 struct process_state *process, bool write,
					 struct cursor cursor)
{
	__u32 word = 0;

	if (state->mode != MODE_UNDECIDED || (state->used && (!write || process->is_engine)) ||
	    next_piece(&cursor) < 3 || bpf_probe_read_user(&word, 3, cursor.piece.base))
		return;

	bool is_hello = word == WORD(0x16, 3, 1, 0) || word == WORD(0x16, 3, 3, 0);

	if (!is_hello && (state->used || word != WORD(TLS_APPLICATION_DATA, 3, 3, 0)))
		return;

	struct port_key port = port_of(sk);

	if (is_hello ? !write : state->tcp && bpf_map_lookup_elem(&ports, &port)) {
		state->mode = MODE_HTTP;
		process->front_end = true;
	} else if (state->fresh || process->is_engine) {
		return;
	} else {
		become_client(state);
	}
	state->tls = true;
	state->announced = false;
}

/*
 * Called after each read or write on a TLS socket. A process's first such call wakes the parser at
 * once, because the process may not have its uprobes yet.
 */
static __always_inline void note_tls_use(struct process_state *process)
{
	if (process->is_engine)
		thread_call(true);
	if (process->uses_tls)
		return;
	process->uses_tls = true;

	void *nothing = bpf_ringbuf_reserve(&ring, sizeof(__u64), 0);

	if (nothing)
		bpf_ringbuf_discard(nothing, BPF_RB_FORCE_WAKEUP);
}

/* Returns the length in the header before payload, or -1 if it is not application data. */
static __always_inline long record_length(const __u8 *payload)
{
	struct tls_header header;

	if (bpf_probe_read_user(&header, sizeof(header), payload - sizeof(header)) ||
	    header.type != TLS_APPLICATION_DATA || header.version != TLS_VERSION)
		return -1;
	return bpf_ntohs(header.length);
}

static __always_inline bool read_tag(const struct cipher_call *call, __u64 tag[2])
{
	return !bpf_probe_read_user(tag, TLS_TAG_BYTES,
				    call->payload + call->record_bytes - TLS_TAG_BYTES);
}

static __always_inline bool push_within(const struct tls_record *start, const __u8 *text,
					__u64 size, const __u64 room)
{
	struct tls_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record) + room, 0);

	if (!record)
		return false;
	*record = *start;
	barrier_var(size);
	if (size > room || bpf_probe_read_user(record + 1, size, text)) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return false;
	}
	bpf_ringbuf_submit(record, wake_flag());
	return true;
}

/* Writes straight into the ring, since a preempting thread could overwrite a scratch buffer. */
static __always_inline void push_text(const struct cipher_call *call, enum record_kind kind,
				      __u32 size)
{
	struct tls_record record;
	__u32 pid;
	const struct process_state *process = current_process(&pid);

	if (!process)
		return;
	__builtin_memset(&record, 0, sizeof(record));
	record.head.time_ns = call->time_ns;
	record.head.kind = kind;
	record.head.server = process->server;
	record.head.pid = pid;
	record.head.thread = (__u32)bpf_get_current_pid_tgid();
	record.head.length = sizeof(record.seal) + size;
	record.seal.tag[0] = call->tag[0];
	record.seal.tag[1] = call->tag[1];
	if (!(size <= 320  ? push_within(&record, call->payload, size, 320) :
	      size <= 2048 ? push_within(&record, call->payload, size, 2048) :
			     push_within(&record, call->payload, size, TLS_MAX_PAYLOAD_BYTES)))
		count_lost_of(process->server);
}

/* Reads an update call's arguments: context, output, output length, input, input length. */
static __always_inline struct cipher_call *begin_call(const struct pt_regs *regs, bool encrypts)
{
	__u64 arguments[UPROBE_ARGUMENTS];
	__u32 pid, bytes = fifth_argument(regs);

	read_arguments(regs, arguments);
	/* Ignore everything but TLS records: the process also encrypts keys and random numbers. */
	if (!arguments[1] || arguments[1] != arguments[3] || bytes > TLS_MAX_PAYLOAD_BYTES)
		return NULL;

	const __u8 *payload = (const __u8 *)arguments[1];
	const struct process_state *process = current_process(&pid);
	long length = record_length(payload);
	/* Ignore an engine's thread that has served no TLS, such as one that downloads a model. */
	struct cipher_call *call = process && length >= 0 ? thread_call(!process->is_engine) : NULL;

	if (!call)
		return NULL;
	call->payload = payload;
	call->time_ns = bpf_ktime_get_ns();
	call->bytes = bytes;
	call->record_bytes = length;
	call->encrypts = encrypts;
	return call;
}

/* TLS 1.3 passes the cipher the payload without its tag. TLS 1.2 passes the whole payload. */
static __always_inline bool has_tag(const struct cipher_call *call)
{
	return call->record_bytes > TLS_TAG_BYTES &&
	       (call->record_bytes == call->bytes + TLS_TAG_BYTES ||
		call->record_bytes == call->bytes);
}

static __always_inline int take_update(const struct pt_regs *regs, bool encrypts)
{
	struct cipher_call *call = begin_call(regs, encrypts);

	if (call && encrypts)
		push_text(call, RECORD_ENCRYPTING, call->bytes);
	else if (call && !(has_tag(call) && read_tag(call, call->tag)))
		call->payload = NULL;
	return 0;
}

SEC("uprobe")
int on_encrypt(struct pt_regs *regs)
{
	return take_update(regs, true);
}

SEC("uprobe")
int on_decrypt(struct pt_regs *regs)
{
	return take_update(regs, false);
}

/*
 * If a release of OpenSSL changes the context's layout, no tag will match, and its TLS will be
 * reported as unreadable.
 */
SEC("uprobe")
int on_update(struct pt_regs *regs)
{
	struct cipher_context context = {};
	__u64 arguments[UPROBE_ARGUMENTS];

	read_arguments(regs, arguments);
	bpf_probe_read_user(&context, sizeof(context), (const void *)arguments[0]);
	return take_update(regs, context.encrypts);
}

/* Probes BIO_write(), which gets the finished record whatever kind of BIO the program uses. */
SEC("uprobe")
int on_encrypted(struct pt_regs *regs)
{
	struct cipher_call *call = thread_call(false);
	__u64 arguments[UPROBE_ARGUMENTS];

	if (!call || !call->payload || !call->encrypts)
		return 0;
	read_arguments(regs, arguments);
	call->record_bytes = (__u32)arguments[2] - sizeof(struct tls_header);
	if (arguments[1] + sizeof(struct tls_header) == (__u64)call->payload &&
	    record_length(call->payload) == call->record_bytes && has_tag(call) &&
	    read_tag(call, call->tag))
		push_text(call, RECORD_ENCRYPTED, 0);
	call->payload = NULL;
	return 0;
}

/*
 * Decrypting leaves the header and the tag intact. If both still match, the buffer still holds the
 * same record.
 */
SEC("uprobe")
int on_decrypted(void)
{
	struct cipher_call *call = thread_call(false);
	__u64 tag[2];

	if (!call || !call->payload || call->encrypts)
		return 0;
	if (record_length(call->payload) == call->record_bytes && read_tag(call, tag) &&
	    tag[0] == call->tag[0] && tag[1] == call->tag[1])
		push_text(call, RECORD_DECRYPTED, call->bytes);
	call->payload = NULL;
	return 0;
}
