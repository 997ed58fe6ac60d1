/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The maps of sockets.bpf.c, and the helpers that its programs share. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include "bpf/kernel.h"
#include "bpf/records.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_PID_LEVELS 8

#define MAP(name, kind, key_type, value_type, entries) \
	struct { \
		__uint(type, kind); \
		__uint(max_entries, entries); \
		__type(key, key_type); \
		__type(value, value_type); \
	} name SEC(".maps")

struct data_record {
	struct socket_record head;
	__u8 data[MAX_COPY_BYTES];
};

MAP(processes, BPF_MAP_TYPE_HASH, __u32, struct process_state, MAX_PROCESSES);
MAP(process_hints, BPF_MAP_TYPE_ARRAY, __u32, __u64, HINTS);
/* From each listening port to its server's tag. */
MAP(ports, BPF_MAP_TYPE_LRU_HASH, struct port_key, __u32, MAX_PORTS);
MAP(port_hints, BPF_MAP_TYPE_ARRAY, __u32, __u64, HINTS);
/* By remote port: when a socket last had bytes that TCP had not sent yet. */
MAP(held_hints, BPF_MAP_TYPE_ARRAY, __u32, __u64, HINTS);
/*
 * Keyed by the socket's kernel address. Entries age out and are never deleted, because a read or a
 * write can follow TCP_CLOSE.
 */
MAP(sockets, BPF_MAP_TYPE_LRU_HASH, __u64, struct socket_state, MAX_SOCKETS);
/* The ids of the sockets that the parser no longer wants copied. */
MAP(mutes, BPF_MAP_TYPE_LRU_HASH, __u64, __u32, MAX_PORTS);
MAP(mute_count, BPF_MAP_TYPE_ARRAY, __u32, __u32, 1);
MAP(counters, BPF_MAP_TYPE_ARRAY, __u32, struct probe_counters, 1);
/* One buffer each for reads, writes and probed calls, which can preempt one another. */
MAP(scratch, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct data_record, 3);

/* Sockets whose last records were lost, and whose entry a new socket has since overwritten. */
struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, MAX_SOCKETS);
	__uint(value_size, sizeof(struct socket_name));
} replaced_sockets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

const volatile struct probe_settings settings = {};

static __always_inline struct probe_counters *all_counters(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&counters, &zero);
}

static __always_inline __u64 get_hint(void *hints, __u32 key)
{
	__u32 index = HINT_OF(key);
	const __u64 *hint = bpf_map_lookup_elem(hints, &index);

	return hint ? *hint : 0;
}

static __always_inline void set_hint(void *hints, __u32 key, __u64 value)
{
	__u32 index = HINT_OF(key);
	__u64 *hint = bpf_map_lookup_elem(hints, &index);

	if (hint)
		*hint = value;
}

static __always_inline void add_port(const struct port_key *port, const __u32 *server)
{
	set_hint(&port_hints, port->port, true);
	bpf_map_update_elem(&ports, port, server, BPF_ANY);
}

static __always_inline void count_lost(void)
{
	struct probe_counters *all = all_counters();

	if (all)
		__sync_fetch_and_add(&all->lost, 1);
}

static __always_inline void count_lost_of(__u32 server)
{
	struct probe_counters *all = all_counters();

	if (all)
		__sync_fetch_and_add(&all->lost_by_slot[SLOT_OF(server)], 1);
}

static __always_inline __u64 wake_flag(void)
{
	bool wake = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > settings.wake_bytes;

	return wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

static __always_inline long push(void *record, __u64 size)
{
	return bpf_ringbuf_output(&ring, record, size, wake_flag());
}

static __always_inline void address_record(struct socket_record *record,
					   const struct socket_state *state)
{
	record->socket = state->id;
	record->server = state->server;
	record->flags |= (state->dropped ? FLAG_AFTER_DROP : 0) | (state->tcp ? FLAG_TCP : 0) |
			 (state->mode == MODE_CLIENT ? FLAG_CLIENT : 0) |
			 (state->mode == MODE_FRAMES ? FLAG_FRAMES : 0) |
			 (state->tls ? FLAG_TLS : 0);
}

static __always_inline void note_delivery(struct socket_state *state, bool failed)
{
	state->dropped = failed;
	if (failed)
		count_lost_of(state->server);
	else
		state->has_delivered = true;
}

static __always_inline void emit(struct socket_state *state, struct socket_record *record,
				 __u64 size)
{
	address_record(record, state);
	record->time_ns = bpf_ktime_get_ns();
	note_delivery(state, push(record, size) != 0);
}

static __always_inline void emit_kind(struct socket_state *state, enum record_kind kind)
{
	struct socket_record record = { .kind = kind };

	emit(state, &record, sizeof(record));
}

/* The pid's number as ttft sees it, or 0 if it is outside ttft's pid namespace. */
static __always_inline __u32 visible_number(const struct pid *pid, unsigned int level)
{
	const char *numbers = (const char *)pid + bpf_core_field_offset(pid->numbers);

	for (unsigned int i = 0; i < MAX_PID_LEVELS && i <= level; i++) {
		const struct upid *number =
			(const void *)(numbers + (__u64)i * bpf_core_type_size(struct upid));

		if (!settings.pid_namespace ||
		    BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

static __always_inline __u32 visible_pid(const struct task_struct *task)
{
	if (!settings.pid_namespace)
		return task->tgid;

	const struct pid *pid = task->group_leader->thread_pid;

	return visible_number(pid, pid->level);
}

static __always_inline struct process_state *current_process(__u32 *pid)
{
	*pid = visible_pid(bpf_get_current_task_btf());
	return get_hint(&process_hints, *pid) ? bpf_map_lookup_elem(&processes, pid) : NULL;
}

/* skc_num is zeroed at TCP_CLOSE, and inet_sport is not. */
static __always_inline __u16 source_port(const struct sock *sk)
{
	return bpf_ntohs(BPF_CORE_READ((const struct inet_sock *)sk, inet_sport));
}

static __always_inline __u64 identity_of(__be16 local_port, __be16 remote_port)
{
	return 1ULL << 63 | (__u64)local_port << 16 | remote_port;
}

static __always_inline struct socket_state *find_socket(const struct sock *sk, __u64 identity)
{
	__u64 key = (__u64)sk;
	struct socket_state *state = bpf_map_lookup_elem(&sockets, &key);

	return state && state->identity == identity ? state : NULL;
}

static __always_inline struct socket_state *add_socket(const struct sock *sk, __u64 identity,
						       bool tcp, __u32 server)
{
	struct socket_state state = {
		.id = bpf_ktime_get_ns() << 10 ^ bpf_get_smp_processor_id(),
		.identity = identity,
		.server = server,
		.tcp = tcp,
	};
	__u64 key = (__u64)sk;
	const struct socket_state *old = bpf_map_lookup_elem(&sockets, &key);

	if (old && old->dropped && old->has_delivered && !old->skipped)
		bpf_map_push_elem(&replaced_sockets, &(struct socket_name){ old->id, old->server },
				  0);
	if (bpf_map_update_elem(&sockets, &key, &state, BPF_ANY))
		count_lost_of(server);
	return find_socket(sk, identity);
}

static __always_inline void become_client(struct socket_state *state)
{
	struct probe_counters *all = all_counters();

	if (all)
		all->has_clients = true;
	state->mode = MODE_CLIENT;
}

static __always_inline void describe_peer(const struct sock *sk, struct socket_peer *peer)
{
	peer->family = BPF_CORE_READ(sk, __sk_common.skc_family);
	peer->port = bpf_ntohs(BPF_CORE_READ(sk, __sk_common.skc_dport));
	if (peer->family == AF_INET)
		bpf_core_read(peer->address, 4, &sk->__sk_common.skc_daddr);
	else if (bpf_core_field_exists(sk->__sk_common.skc_v6_daddr))
		bpf_core_read(peer->address, 16, &sk->__sk_common.skc_v6_daddr);
}

/* Sends the socket's RECORD_OPEN, once. */
static __always_inline void announce(const struct sock *sk, struct socket_state *state)
{
	struct {
		struct socket_record head;
		struct socket_peer peer;
	} record;

	if (state->announced)
		return;
	state->announced = true;
	__builtin_memset(&record, 0, sizeof(record));
	record.head.kind = RECORD_OPEN;
	record.head.flags = state->fresh ? FLAG_FRESH : 0;
	record.head.offset = state->first_seqs[0];
	record.head.length = sizeof(record.peer);
	describe_peer(sk, &record.peer);
	if (state->tcp)
		record.peer.local_port = source_port(sk);
	emit(state, &record.head, sizeof(record));
}
