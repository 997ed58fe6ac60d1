/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Tells a socket to another service from the server's own sockets, and names the service. A
 * service's socket is one that the process connected, to something that is not the server itself.
 */
#pragma once

#include "bpf/syscall.bpf.h"
#include "bpf/tcp.bpf.h"

#define MAX_RANK_HOSTS 1024

struct host_key {
	__u32 server;
	__u32 address[4]; /* IPv4 as mapped to IPv6 */
};

/* The other hosts on which a server has ranks. No port of theirs is a service. */
MAP(rank_hosts, BPF_MAP_TYPE_LRU_HASH, struct host_key, __u32, MAX_RANK_HOSTS);

static __always_inline __u64 inode_of(const struct sock *sk)
{
	return BPF_CORE_READ(sk, sk_socket, file, f_inode, i_ino);
}

/* Fills in the peer's address, and returns whether it is this host's. */
static __always_inline bool read_host(const struct sock *sk, struct host_key *host)
{
	const __u32 mapped = WORD(0, 0, 0xff, 0xff);
	__u32 *far = host->address, near[4] = {};

	if (BPF_CORE_READ(sk, __sk_common.skc_family) == AF_INET) {
		far[2] = near[2] = mapped;
		far[3] = BPF_CORE_READ(sk, __sk_common.skc_daddr);
		near[3] = BPF_CORE_READ(sk, __sk_common.skc_rcv_saddr);
	} else if (bpf_core_field_exists(sk->__sk_common.skc_v6_daddr)) {
		bpf_core_read(far, sizeof(near), &sk->__sk_common.skc_v6_daddr);
		bpf_core_read(near, sizeof(near), &sk->__sk_common.skc_v6_rcv_saddr);
	}
	return (far[2] == mapped && (__u8)far[3] == 127) ||
	       (far[0] == near[0] && far[1] == near[1] && far[2] == near[2] && far[3] == near[3]);
}

/* The threads of gloo, NCCL and torch.distributed talk only to the server's other ranks. */
static __always_inline bool thread_talks_to_ranks(__u32 name)
{
	return name == WORD('g', 'l', 'o', 'o') || name == WORD('N', 'C', 'C', 'L') ||
	       name == WORD('p', 't', '_', 'g') || name == WORD('p', 't', '_', 'n') ||
	       name == WORD('p', 't', '_', 't');
}

/* The first four letters of the current thread's name. */
static __always_inline __u32 thread_name(void)
{
	const char *name = bpf_get_current_task_btf()->comm;

	return WORD((__u8)name[0], (__u8)name[1], (__u8)name[2], (__u8)name[3]);
}

static __always_inline bool is_to_rank_host(const struct sock *sk, __u32 server)
{
	struct host_key host = { server };

	read_host(sk, &host);
	return bpf_map_lookup_elem(&rank_hosts, &host);
}

static __noinline bool is_inet_service(const struct sock *sk, __u32 server)
{
	struct port_key port = port_of(sk);
	struct host_key host = { server };
	bool is_local = read_host(sk, &host);

	if (thread_talks_to_ranks(thread_name())) {
		if (!is_local)
			bpf_map_update_elem(&rank_hosts, &host, &server, BPF_ANY);
		return false;
	}
	/* An accepted socket keeps its listener's backlog, even after the listener has closed. */
	if (BPF_CORE_READ(sk, sk_max_ack_backlog))
		return false;
	port.port = bpf_ntohs(BPF_CORE_READ(sk, __sk_common.skc_dport));

	const __u32 *listener = is_local ? bpf_map_lookup_elem(&ports, &port) : NULL;

	return port.port && !(listener && *listener == server);
}

static __always_inline const struct unix_address *peer_name_of(const struct sock *sk)
{
	const struct unix_sock *own = (const void *)sk,
			       *peer = (const void *)BPF_CORE_READ(own, peer);

	return BPF_CORE_READ(peer, addr);
}

/* Only the end that connected has a peer with a name and no name itself. A pair has neither. */
static __noinline bool is_unix_service(const struct sock *sk, __u32 server)
{
	const struct unix_sock *own = (const void *)sk;

	if (!bpf_core_type_exists(struct unix_sock) || BPF_CORE_READ(own, addr) ||
	    !peer_name_of(sk))
		return false;

	const struct pid *peer = BPF_CORE_READ(sk, sk_peer_pid);
	__u32 pid = visible_number(peer, BPF_CORE_READ(peer, level));
	const struct process_state *listener = bpf_map_lookup_elem(&processes, &pid);

	return !(listener && listener->server == server);
}

static __always_inline bool is_service(const struct sock *sk, __u32 server, __u16 role)
{
	/* In a front end, ZeroMQ is the engine channel, wherever the engine is. */
	if (role == ROLE_FRONT_END && thread_name() == WORD('Z', 'M', 'Q', 'b'))
		return false;
	return BPF_CORE_READ(sk, __sk_common.skc_family) == AF_UNIX ? is_unix_service(sk, server) :
								      is_inet_service(sk, server);
}

/* Returns false if the peer has turned out to be one of the server's own hosts. */
static __noinline bool describe_service(const struct sock *sk, __u32 server,
					struct service_peer *to)
{
	to->path_bytes = 0;
	describe_peer(sk, &to->peer);
	if (to->peer.family != AF_UNIX)
		return !is_to_rank_host(sk, server);
	if (!bpf_core_type_exists(struct unix_sock))
		return false;

	const struct unix_address *address = peer_name_of(sk);
	__u64 bytes = BPF_CORE_READ(address, len) - sizeof(__u16);

	barrier_var(bytes);
	if (bytes <= sizeof(to->path) &&
	    !bpf_probe_read_kernel(to->path, bytes,
				   (const char *)address + bpf_core_field_offset(address->name) +
					   sizeof(__u16)))
		to->path_bytes = bytes;
	return true;
}
