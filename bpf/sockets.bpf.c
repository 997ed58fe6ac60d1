// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Copies to the ring what the traced processes read and write on HTTP sockets and engine channels,
 * and follows those processes through fork and exit.
 *
 * A socket's first bytes decide whether it is copied (enum socket_mode). The programs do not parse
 * further; the parser mutes a socket that turns out to be of no use.
 */
#include "bpf/calls.bpf.h"
#include "bpf/outbound.bpf.h"
#include "bpf/syscall.bpf.h"
#include "bpf/tcp.bpf.h"
#include "bpf/tls.bpf.h"

/* Enough for 1,024 iovecs, or for 17 MB from one buffer. */
#define MAX_COPY_ROUNDS 1100

char LICENSE[] SEC("license") = "Dual BSD/GPL";

enum { COPY_MORE, COPY_DONE, COPY_FAILED };

/* Global and not inlined, so that the verifier checks it once rather than in every round. */
__noinline int copy_round(struct cursor *cursor)
{
	if (!cursor)
		return COPY_FAILED;

	__u32 slot = cursor->slot;
	struct data_record *record = bpf_map_lookup_elem(&scratch, &slot);
	__u64 size = next_piece(cursor);

	barrier_var(size);
	if (!record || size > MAX_COPY_BYTES)
		return COPY_FAILED;
	if (!size)
		return COPY_MORE;
	record->head.length = size;
	if (bpf_probe_read_user(record->data, size, cursor->piece.base) ||
	    push(record, sizeof(record->head) + size))
		return COPY_FAILED;
	record->head.offset += size;
	record->head.flags &= ~FLAG_AFTER_DROP;
	cursor->piece.base += size;
	cursor->piece.length -= size;
	cursor->left_bytes -= size;
	return cursor->left_bytes ? COPY_MORE : COPY_DONE;
}

__noinline int copy_all(struct cursor *cursor)
{
	for (int i = 0; i < MAX_COPY_ROUNDS; i++) {
		int result = copy_round(cursor);

		if (result != COPY_MORE)
			return result;
	}
	return COPY_FAILED;
}

enum opening { OPENS_OTHER, OPENS_REQUEST, OPENS_HTTP2 };

static __always_inline enum opening opening_of(struct cursor cursor, bool first_read)
{
	long size = next_piece(&cursor);
	__u32 word = 0;

	/* Too short to tell. If these are the connection's first bytes, let the parser decide. */
	if (size < 4) {
		bpf_probe_read_user(&word, 1, cursor.piece.base);
		return first_read && word >= 'A' && word <= 'Z' ? OPENS_REQUEST : OPENS_OTHER;
	}
	bpf_probe_read_user(&word, 4, cursor.piece.base);
	if (word == WORD('P', 'O', 'S', 'T') || word == WORD('G', 'E', 'T', ' ') ||
	    word == WORD('H', 'E', 'A', 'D') || word == WORD('O', 'P', 'T', 'I') ||
	    word == WORD('P', 'U', 'T', ' ') || word == WORD('D', 'E', 'L', 'E'))
		return OPENS_REQUEST;
	if (word == WORD('P', 'R', 'I', ' '))
		return OPENS_HTTP2;
	return OPENS_OTHER;
}

static __always_inline bool opens_client(struct cursor cursor)
{
	__u32 words[2] = {};

	if (next_piece(&cursor) < (long)sizeof(words) ||
	    bpf_probe_read_user(words, sizeof(words), cursor.piece.base))
		return false;
	if (words[0] == WORD('P', 'R', 'I', ' ') && words[1] == WORD('*', ' ', 'H', 'T'))
		return true;
	return words[0] == WORD('P', 'O', 'S', 'T') &&
	       ((__u16)words[1] == WORD(' ', '/', 0, 0) || words[1] == WORD(' ', 'h', 't', 't'));
}

/* Whether the buffer starts with an HTTP/2 frame of a kind that is common in mid-connection. */
static __always_inline bool opens_frame(struct cursor cursor)
{
	enum { DATA, HEADERS, PING = 6, WINDOW_UPDATE = 8 };
	__u8 h[9] = {};

	if (next_piece(&cursor) < (long)sizeof(h) ||
	    bpf_probe_read_user(h, sizeof(h), cursor.piece.base) || h[0] || h[5] & 0x80)
		return false;

	__u32 length = h[1] << 8 | h[2];
	bool on_connection = !(h[5] | h[6] | h[7] | h[8]), on_stream = h[8] & 1;

	if (!length || length > 16384 || length + sizeof(h) > cursor.left_bytes)
		return false;
	if (h[3] == DATA || h[3] == HEADERS)
		return on_stream && !(h[4] & ~(h[3] == DATA ? 0x09 : 0x2d));
	if (h[3] == PING)
		return on_connection && length == 8 && h[4] <= 1;
	return h[3] == WINDOW_UPDATE && (on_connection || on_stream) && length == 4 && !h[4];
}

/*
 * The socket of a system call. When sk is a tracepoint's argument, the verifier knows its type and
 * its fields can be loaded directly. Otherwise each field costs a call to a BPF helper.
 */
struct call_socket {
	const struct sock *sk;
	const struct tcp_sock *tp; /* NULL unless sk is typed and is a TCP socket */
	bool is_typed;
};

#define FIELD(is_typed, type, pointer, field) \
	({ \
		const type *whole = (const void *)(pointer); \
		(is_typed) ? whole->field : BPF_CORE_READ(whole, field); \
	})
#define SOCKET_FIELD(called, field) FIELD((called).is_typed, struct sock, (called).sk, field)
#define TCP_FIELD(called, field) \
	((called).tp ? FIELD(true, struct tcp_sock, (called).tp, field) : \
		       FIELD(false, struct tcp_sock, (called).sk, field))

static __always_inline struct socket_state *stream_state(struct call_socket called, __u32 server)
{
	const struct sock *sk = called.sk;
	__u16 family = SOCKET_FIELD(called, __sk_common.skc_family);

	if ((family != AF_UNIX && family != AF_INET && family != AF_INET6) ||
	    SOCKET_FIELD(called, sk_type) != SOCK_STREAM)
		return NULL;

	bool tcp = family != AF_UNIX && SOCKET_FIELD(called, sk_protocol) == IPPROTO_TCP;
	__u64 identity = tcp ? identity_of(TCP_FIELD(called, inet_conn.icsk_inet.inet_sport),
					   SOCKET_FIELD(called, __sk_common.skc_dport)) :
			       inode_of(sk);
	struct socket_state *state = find_socket(sk, identity);

	if (state && state->server == server)
		return state;
	/* Two servers can listen on one port. A connection belongs to the server that uses it. */
	if (state && state->announced)
		emit_kind(state, RECORD_CLOSED);
	return add_socket(sk, identity, tcp, server);
}

static __always_inline bool has_port(const struct sock *sk)
{
	struct port_key port = {
		.net_namespace = BPF_CORE_READ(sk, __sk_common.skc_net.net, ns.inum),
		.port = source_port(sk),
	};

	return bpf_map_lookup_elem(&ports, &port);
}

static __always_inline void take_mute(struct socket_state *state)
{
	__u32 zero = 0;
	const __u32 *count = bpf_map_lookup_elem(&mute_count, &zero);
	__u64 id = state->id;

	if (!count || state->seen_mutes == *count || state->mode == MODE_MUTED)
		return;
	state->seen_mutes = *count;
	if (!bpf_map_lookup_elem(&mutes, &id))
		return;
	bpf_map_delete_elem(&mutes, &id);
	state->mode = MODE_MUTED;
}

/* Decides whether to copy this call's bytes, and updates the socket's mode. */
static __always_inline bool is_wanted(const struct sock *sk, struct socket_state *state,
				      struct process_state *process, const struct call *call,
				      const struct cursor *cursor)
{
	enum opening opening = OPENS_OTHER;

	take_mute(state);
	if (state->mode == MODE_HTTP || state->mode == MODE_CLIENT || state->mode == MODE_FRAMES)
		return true;
	if (state->tls) /* it was muted, and ciphertext can look like a request */
		return false;
	if (!call->write && call->shape != SHAPE_NONE)
		opening = opening_of(*cursor, state->fresh && !state->used);
	if (call->write && call->shape != SHAPE_NONE && !process->is_engine && !state->fresh &&
	    opens_client(*cursor)) {
		become_client(state);
		return true;
	}
	if (opening == OPENS_REQUEST) {
		state->mode = MODE_HTTP;
		process->front_end = true;
	}
	/* HTTP/2 does not mark a front end: a gRPC server's other sockets carry NCCL and MPI. */
	if (opening == OPENS_HTTP2)
		state->mode = MODE_HTTP;
	/*
	 * A connection older than the trace may be HTTP/2. It is tried only once, because frames do
	 * not unmute a socket. A front end's sockets are copied anyway, but a router's calls to its
	 * replicas must still be marked as a client's.
	 */
	if (state->mode == MODE_UNDECIDED && state->tcp && !state->fresh &&
	    !(process->front_end && process->is_engine) && call->shape != SHAPE_NONE &&
	    opens_frame(*cursor)) {
		bool is_accepted = has_port(sk);

		if (!is_accepted && !process->is_engine)
			become_client(state);
		else if (is_accepted && !process->front_end)
			state->mode = MODE_FRAMES;
		return state->mode != MODE_UNDECIDED || process->front_end;
	}
	return opening || (state->mode == MODE_UNDECIDED && process->front_end);
}

static __always_inline void describe_tcp_read(struct call_socket called,
					      struct socket_record *record, __u32 size)
{
	__u32 end = TCP_FIELD(called, copied_seq);

	/*
	 * A FIN takes a sequence number, and a read may consume the FIN with the last bytes. A
	 * reset looks the same from here, so the parser accepts an offset that is one too low.
	 */
	if (SOCKET_FIELD(called, sk_shutdown) & RCV_SHUTDOWN && end == TCP_FIELD(called, rcv_nxt))
		end--;
	record->offset = end - size;
}

static __always_inline void describe_tcp_write(struct call_socket called,
					       struct socket_state *state,
					       struct socket_record *record, __u32 size)
{
	const struct tcp_sock *tp = (const void *)called.sk;
	__u32 end = TCP_FIELD(called, write_seq), rtt_us = TCP_FIELD(called, rtt_min.s[0].v);

	report_transmitted(tp, state);
	record->offset = end - size;
	record->sent_offset = TCP_FIELD(called, snd_nxt);
	record->rtt_us = rtt_us == ~0U ? 0 : rtt_us;
	if (record->sent_offset == end) {
		/* This program runs late if the peer that the send woke has taken the CPU. */
		__u64 sent_ns = TCP_FIELD(called, tcp_wstamp_ns);

		if (sent_ns < record->time_ns)
			record->time_ns = sent_ns;
		return;
	}
	if (!state->held)
		state->held_from_seq = record->sent_offset;
	state->held = true;
	set_hint(&held_hints, bpf_ntohs(SOCKET_FIELD(called, __sk_common.skc_dport)),
		 record->time_ns);
	/* No TCP_NODELAY, no cork, and room in both windows: only Nagle's algorithm is left. */
	if (!BPF_CORE_READ_BITFIELD_PROBED(tp, nonagle) &&
	    end - TCP_FIELD(called, snd_una) <= TCP_FIELD(called, snd_wnd) &&
	    TCP_FIELD(called, packets_out) < TCP_FIELD(called, snd_cwnd))
		record->flags |= FLAG_NAGLE;
}

/* A system call on a socket, that moved bytes or found that the peer had left. */
struct finished_call {
	struct call call;
	struct socket_use use;
	long result;
};

static __always_inline void copy_call(struct call_socket called, struct socket_state *state,
				      struct process_state *process,
				      const struct finished_call *finished)
{
	const struct sock *sk = called.sk;
	const struct call *call = &finished->call;
	long result = finished->result;
	struct cursor cursor = start_cursor(call, result);
	__u32 slot = call->write, *offset = call->write ? &state->offsets[1] : &state->offsets[0];
	struct data_record *record = bpf_map_lookup_elem(&scratch, &slot);

	*offset += result;
	if (call->shape != SHAPE_NONE)
		look_for_tls(sk, state, process, call->write, cursor);
	state->skipped = !is_wanted(sk, state, process, call, &cursor);
	if (call->shape == SHAPE_NONE || call->flags & MSG_TRUNC) {
		if (state->announced &&
		    (state->mode == MODE_HTTP || state->mode == MODE_CLIENT || !state->used))
			emit_kind(state, RECORD_BYPASSED);
		state->used = true;
		return;
	}
	state->used = true;
	if (state->skipped || !record)
		return;
	if (!state->announced && state->tcp && state->mode == MODE_HTTP)
		watch_port_of(sk, process->server);
	/* The client of a connection older than the trace may have left before this first read. */
	if (!state->announced && state->tcp && state->mode == MODE_HTTP && !call->write &&
	    SOCKET_FIELD(called, sk_shutdown) & RCV_SHUTDOWN) {
		announce(sk, state);
		emit_kind(state, RECORD_PEER_LEFT);
	}
	announce(sk, state);
	record->head = (struct socket_record){
		.time_ns = finished->use.now_ns,
		.kind = call->write ? RECORD_WRITE : RECORD_READ,
		.pid = finished->use.caller.pid,
		.thread = (__u32)bpf_get_current_pid_tgid(),
		.offset = *offset - result,
	};
	if (state->tcp && call->write)
		describe_tcp_write(called, state, &record->head, result);
	else if (state->tcp)
		describe_tcp_read(called, &record->head, result);
	address_record(&record->head, state);
	note_delivery(state, copy_all(&cursor) != COPY_DONE);
	if (state->tls)
		note_tls_use(process);
}

/* Returns the socket's state, or NULL if it is not a stream. */
static __always_inline struct socket_state *trace_stream(struct call_socket called,
							 struct process_state *process,
							 const struct finished_call *finished)
{
	struct socket_state *state = stream_state(called, process->server);

	if (state && finished->use.has_bytes)
		copy_call(called, state, process, finished);
	else if (state && state->announced)
		emit_kind(state, RECORD_PEER_LEFT);
	return state;
}

/*
 * These two are not inlined, so that their frames are gone when take_socket_use() runs. All the
 * frames of a chain of calls must fit in 512 bytes.
 */
static __noinline struct socket_state *trace_typed(const struct sock *sk,
						   struct process_state *process,
						   const struct finished_call *finished)
{
	return trace_stream((struct call_socket){ sk, bpf_skc_to_tcp_sock((void *)sk), true },
			    process, finished);
}

static __noinline struct socket_state *trace_untyped(const struct sock *sk,
						     struct process_state *process,
						     const struct finished_call *finished)
{
	return trace_stream((struct call_socket){ sk }, process, finished);
}

/* The caller has filled in the call and its result. */
static __always_inline void on_call(const struct sock *sk, bool is_typed,
				    struct process_state *process, __u32 pid,
				    struct finished_call *finished)
{
	const struct call *call = &finished->call;
	long result = finished->result;
	bool peer_left = result == -EPIPE || result == -ECONNRESET ||
			 (!result && !call->write && call->shape == SHAPE_FLAT && call->count);

	if ((result <= 0 && !peer_left) || call->flags & (MSG_PEEK | MSG_OOB | MSG_ERRQUEUE))
		return;
	describe_use(&finished->use, sk, process, pid);
	finished->use.is_write = call->write && !peer_left;
	finished->use.has_bytes = !peer_left;

	struct socket_state *state = is_typed ? trace_typed(sk, process, finished) :
						trace_untyped(sk, process, finished);

	if (process->role && !(state && state->service == SERVICE_NONE))
		take_socket_use(&finished->use, state);
}

static __always_inline int on_socket_call(const struct sock *sk, int result, int flags, bool write)
{
	__u32 pid;
	struct process_state *process = current_process(&pid);

	if (!process)
		return 0;

	const struct pt_regs *regs = (const void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	struct finished_call finished = { .result = result };
	struct call *call = &finished.call;

	/* io_uring does its I/O on the way out of any system call, whose buffers are unrelated. */
	if (!decode_call(regs, call) || call->write != write || !is_descriptor_of(call->fd, sk))
		*call = (struct call){ .shape = SHAPE_NONE, .write = write, .flags = flags };
	on_call(sk, true, process, pid, &finished);
	return 0;
}

SEC("tp_btf/sock_send_length")
int BPF_PROG(on_send, struct sock *sk, int result, int flags)
{
	return on_socket_call(sk, result, flags, true);
}

SEC("tp_btf/sock_recv_length")
int BPF_PROG(on_receive, struct sock *sk, int result, int flags)
{
	return on_socket_call(sk, result, flags, false);
}

/* Replaces on_send and on_receive before Linux 6.3, which lacks their tracepoints. */
SEC("tp_btf/sys_exit")
int BPF_PROG(on_sys_exit, struct pt_regs *regs, long result)
{
	struct finished_call finished;
	__u32 pid;

	finished.call = (struct call){};
	finished.result = result;
	if (!decode_call(regs, &finished.call))
		return 0;

	struct process_state *process = current_process(&pid);
	const struct sock *sk = process ? socket_of(finished.call.fd) : NULL;

	if (sk)
		on_call(sk, false, process, pid, &finished);
	return 0;
}

SEC("tp_btf/inet_sock_set_state")
int BPF_PROG(on_state, struct sock *sk, int old_state, int new_state)
{
	const struct tcp_sock *tp = bpf_skc_to_tcp_sock(sk);

	if (!tp)
		return 0;
	follow_state(sk, tp, old_state, new_state);
	take_state_change(sk, tp, old_state, new_state);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
	__u32 pid = visible_pid(parent);
	const struct process_state *process = bpf_map_lookup_elem(&processes, &pid);

	if (child->pid != child->tgid || !process)
		return 0;

	struct process_state state = { .server = process->server };

	pid = visible_pid(child);
	set_hint(&process_hints, pid, true);
	if (pid && bpf_map_update_elem(&processes, &pid, &state, BPF_ANY))
		count_lost_of(state.server);
	return 0;
}

/* Forgets a process when its last thread exits, before its pid can be reused. */
SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit, struct task_struct *task)
{
	struct {
		struct socket_record head;
		char name[PROGRAM_NAME_BYTES];
	} record;
	__u32 pid;
	const struct process_state *process = current_process(&pid);

	if (task->signal->live.counter)
		return 0;
	forget_main_thread(task);
	if (!process)
		return 0;
	__builtin_memset(&record, 0, sizeof(record));
	record.head.kind = RECORD_EXIT;
	record.head.time_ns = bpf_ktime_get_ns();
	record.head.sent_ns = task->group_leader->start_time;
	record.head.server = process->server;
	record.head.pid = pid;
	record.head.length = sizeof(record.name);
	bpf_core_read(record.name, sizeof(record.name), &task->group_leader->comm);
	push(&record, sizeof(record));
	bpf_map_delete_elem(&processes, &pid);
	return 0;
}
