/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Traces what TCP does outside the server's system calls: connections opening and closing, segments
 * arriving, and written bytes leaving late. These programs run in softirq context for every TCP
 * socket on the host, and read no payload.
 */
#pragma once

#include "bpf/maps.bpf.h"

#include <bpf/bpf_tracing.h>

#define MAX_SENT_PACKETS 8
#define BULK_BYTES (1 << 20)
/* TCP probes a closed window at least this often, and each answer renews the hint. */
#define HELD_HINT_NS (130 * 1000000000ULL)

static __always_inline bool seq_after(__u32 a, __u32 b)
{
	return (__s32)(a - b) > 0;
}

static __always_inline struct port_key port_of(const struct sock *sk)
{
	return (struct port_key){
		.net_namespace = BPF_CORE_READ(sk, __sk_common.skc_net.net, ns.inum),
		.port = source_port(sk),
	};
}

/*
 * Learns the port from a connection. ttft may not have found the listening socket, for example when
 * another process accepts connections and passes them to the server.
 */
static __always_inline void watch_port_of(const struct sock *sk, __u32 server)
{
	struct port_key port = port_of(sk);

	if (!bpf_map_lookup_elem(&ports, &port))
		add_port(&port, &server);
}

static __always_inline struct port_key local_port(const struct sock *sk, const struct tcp_sock *tp)
{
	return (struct port_key){
		.net_namespace = sk->__sk_common.skc_net.net->ns.inum,
		.port = bpf_ntohs(tp->inet_conn.icsk_inet.inet_sport),
	};
}

static __always_inline __u64 tcp_identity(const struct sock *sk, const struct tcp_sock *tp)
{
	return identity_of(tp->inet_conn.icsk_inet.inet_sport, sk->__sk_common.skc_dport);
}

/*
 * Reports the held bytes that TCP has transmitted since the last call. No tracepoint fires on
 * transmission. But each packet keeps its departure time until its ACK is processed, and the
 * tcp_probe tracepoint fires before that.
 */
static __always_inline void report_transmitted(const struct tcp_sock *tp,
					       struct socket_state *state)
{
	__u32 from = state->held_from_seq,
	      snd_nxt = state->held ? BPF_CORE_READ(tp, snd_nxt) : from;

	if (!seq_after(snd_nxt, from))
		return;

	struct socket_record record = { .kind = RECORD_TRANSMITTED };
	const void *head = (const char *)tp + bpf_core_field_offset(tp->tsorted_sent_queue);
	const struct list_head *link = BPF_CORE_READ(tp, tsorted_sent_queue.prev);

	record.sent_ns = BPF_CORE_READ(tp, tcp_wstamp_ns);
	for (int i = 0; i < MAX_SENT_PACKETS && link != head; i++) {
		const struct sk_buff *skb = NULL;
		struct tcp_cb_head cb;

		skb = (const void *)((const char *)link -
				     bpf_core_field_offset(skb->tcp_tsorted_anchor));
		if (bpf_core_read(&cb, sizeof(cb), &skb->cb) || !seq_after(cb.end_seq, from))
			break;
		record.offset = cb.seq;
		record.length = cb.end_seq - cb.seq;
		record.sent_ns = BPF_CORE_READ(skb, skb_mstamp_ns);
		record.flags = 0;
		emit(state, &record, sizeof(record));
		link = BPF_CORE_READ(link, prev);
	}
	/* Older packets are taken to have left together with the oldest one that the loop saw. */
	record.offset = from;
	record.length = snd_nxt - from;
	record.flags = 0;
	emit(state, &record, sizeof(record));
	state->held_from_seq = snd_nxt;
	state->held = snd_nxt != BPF_CORE_READ(tp, write_seq);
}

/*
 * Returns the state of a traced socket, or NULL. A server's sockets are known by their port. A
 * client's ports keep changing, so once any client is traced, every socket has to be looked up.
 */
static __always_inline struct socket_state *
watched_socket(const struct sock *sk, const struct tcp_sock *tp, bool has_clients)
{
	struct port_key port = local_port(sk, tp);
	const __u32 *server = bpf_map_lookup_elem(&ports, &port);

	if (!server && !has_clients)
		return NULL;

	__u64 identity = tcp_identity(sk, tp);
	struct socket_state *state = find_socket(sk, identity);

	if (server)
		return state ?: add_socket(sk, identity, true, *server);
	return state && state->mode == MODE_CLIENT ? state : NULL;
}

SEC("tp_btf/tcp_probe")
int BPF_PROG(on_segment, struct sock *sk, struct sk_buff *skb)
{
	const struct probe_counters *all = all_counters();
	bool has_clients = all && all->has_clients;
	struct tcp_cb_head cb;

	if ((!has_clients && !get_hint(&port_hints, sk->__sk_common.skc_num)) ||
	    bpf_core_read(&cb, sizeof(cb), &skb->cb))
		return 0;

	/* A token's ACK comes here too, and tells nothing unless TCP has held bytes back. */
	__u16 remote_port = bpf_ntohs(sk->__sk_common.skc_dport);
	__u64 held_ns = get_hint(&held_hints, remote_port);
	bool is_ack = cb.seq == cb.end_seq;
	const struct tcp_sock *tp = is_ack && !held_ns ? NULL : bpf_skc_to_tcp_sock(sk);

	if (!tp || (is_ack && tp->tcp_wstamp_ns > held_ns + HELD_HINT_NS))
		return 0;

	struct socket_state *state = watched_socket(sk, tp, has_clients);

	if (!state)
		return 0;
	if (state->held)
		set_hint(&held_hints, remote_port, bpf_ktime_get_ns());
	/* An uncopied socket may still bring a request, unless it is muted or carries bulk data. */
	if (state->skipped && (state->mode == MODE_MUTED || state->offsets[0] > BULK_BYTES)) {
		state->dropped = true;
		return 0;
	}
	report_transmitted(tp, state);

	/* Pure ACKs, repeats and segments beyond a hole give the server nothing new to read. */
	__u32 rcv_nxt = tp->rcv_nxt;

	if (seq_after(cb.seq, rcv_nxt) || !seq_after(cb.end_seq, rcv_nxt))
		return 0;

	__s32 room = (__s32)(tp->rcv_wup + tp->rcv_wnd - cb.end_seq);
	bool closed = room < tp->inet_conn.icsk_ack.rcv_mss || room < (__s32)(cb.end_seq - cb.seq);
	struct socket_record record = {
		.kind = RECORD_SEGMENT,
		.offset = rcv_nxt,
		/* A segment that fills a hole also releases an unknown amount behind it. */
		.length = BPF_CORE_READ(tp, out_of_order_queue.rb_node) ? 0 : cb.end_seq - rcv_nxt,
		.flags = closed ? FLAG_WINDOW_CLOSED : 0,
	};

	announce(sk, state);
	emit(state, &record, sizeof(record));
	return 0;
}

/*
 * Whether bytes moved with no system call seen, as with io_uring under the sys_exit fallback. A FIN
 * accounts for one sequence number.
 */
static __always_inline bool moved_unseen(const struct tcp_sock *tp,
					 const struct socket_state *state)
{
	return state->fresh && state->mode != MODE_MUTED &&
	       (tp->copied_seq - state->first_seqs[0] - state->offsets[0] > 1 ||
		tp->write_seq - state->first_seqs[1] - state->offsets[1] > 1);
}

static __always_inline void on_closing(const struct sock *sk, const struct tcp_sock *tp,
				       int new_state)
{
	struct socket_state *state = find_socket(sk, tcp_identity(sk, tp));
	__u32 pid;

	if (!state || !state->announced)
		return;
	/* A reset or a timeout sets sk_err first; the server's own abortive close does not. */
	if (new_state == TCP_CLOSE_WAIT || (new_state == TCP_CLOSE && sk->sk_err))
		emit_kind(state, RECORD_PEER_LEFT);
	if (new_state == TCP_CLOSE) {
		emit_kind(state, RECORD_CLOSED);
	} else if (new_state != TCP_CLOSE_WAIT) {
		if (moved_unseen(tp, state) && current_process(&pid))
			emit_kind(state, RECORD_BYPASSED);
		emit_kind(state, RECORD_SHUT);
	}
}

static __always_inline void on_listening(const struct port_key *port,
					 const struct process_state *process, __u32 pid)
{
	struct socket_record record = {
		.time_ns = bpf_ktime_get_ns(),
		.sent_ns = bpf_get_current_task_btf()->group_leader->start_time,
		.server = process->server,
		.pid = pid,
		.kind = RECORD_LISTEN,
	};

	add_port(port, &process->server);
	push(&record, sizeof(record));
}

static __noinline int follow_state(const struct sock *sk, const struct tcp_sock *tp, int old_state,
				   int new_state)
{
	struct port_key port = local_port(sk, tp);
	__u32 pid;

	if (new_state == TCP_LISTEN) {
		const struct process_state *process = current_process(&pid);

		if (process)
			on_listening(&port, process, pid);
	} else if (old_state == TCP_SYN_RECV && new_state == TCP_ESTABLISHED) {
		const __u32 *server = bpf_map_lookup_elem(&ports, &port);

		if (!server)
			return 0;

		struct socket_state *state = add_socket(sk, tcp_identity(sk, tp), true, *server);

		if (!state)
			return 0;
		state->fresh = true;
		state->first_seqs[0] = tp->rcv_nxt;
		state->first_seqs[1] = tp->write_seq;
		announce(sk, state);
	} else if (new_state == TCP_CLOSE_WAIT || new_state == TCP_FIN_WAIT1 ||
		   new_state == TCP_LAST_ACK || new_state == TCP_CLOSE) {
		on_closing(sk, tp, new_state);
	}
	return 0;
}
