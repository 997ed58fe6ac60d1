/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The few kernel fields that the programs read. CO-RE finds their real offsets at load time. */
#pragma once

#include <linux/types.h>

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define MSG_OOB 0x1
#define MSG_PEEK 0x2
#define MSG_TRUNC 0x20
#define MSG_ERRQUEUE 0x2000
#define RCV_SHUTDOWN 1
#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define EPIPE 32
#define ECONNRESET 104

enum {
	TCP_ESTABLISHED = 1,
	TCP_SYN_SENT = 2,
	TCP_SYN_RECV = 3,
	TCP_FIN_WAIT1 = 4,
	TCP_CLOSE = 7,
	TCP_CLOSE_WAIT = 8,
	TCP_LAST_ACK = 9,
	TCP_LISTEN = 10,
};

/* These three structs have the same layout in every kernel. */
struct user_iovec {
	const char *base;
	__u64 length;
};

struct user_msghdr_head {
	void *name;
	int name_length;
	const struct user_iovec *iov;
	__u64 iov_count;
};

struct tcp_cb_head {
	__u32 seq;
	__u32 end_seq;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
	unsigned long orig_ax, di, si, dx, cx, r8, r10;
};
#else
struct pt_regs {
	__u64 regs[31];
	__u64 orig_x0;
	__s32 syscallno;
};
#endif

struct list_head {
	struct list_head *next, *prev;
};

struct rb_root {
	struct rb_node *rb_node;
};

struct ns_common {
	unsigned int inum;
};

struct net {
	struct ns_common ns;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
};

struct file {
	struct inode *f_inode;
	void *private_data;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct signal_struct {
	struct {
		int counter;
	} live;
};

struct sched_entity {
	__u64 sum_exec_runtime;
};

struct sched_info {
	unsigned long long run_delay;
};

struct task_struct {
	unsigned int __state; /* 0 while it is runnable */
	struct sched_entity se;
	struct sched_info sched_info;
	int pid, tgid;
	char comm[16];
	__u64 start_time;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct files_struct *files;
	struct signal_struct *signal;
};

struct in6_addr {
	union {
		__u8 u6_addr8[16];
	} in6_u;
};

struct sock_common {
	unsigned short skc_family;
	__be16 skc_dport;
	__u16 skc_num;
	__be32 skc_daddr, skc_rcv_saddr;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
	struct {
		struct net *net;
	} skc_net;
};

struct wait_queue_head {
	struct list_head head;
};

struct wait_queue_entry {
	void *private; /* the task, or for poll() and select() a struct poll_wqueues */
	struct list_head entry;
};

struct poll_wqueues {
	struct task_struct *polling_task;
};

struct socket_wq {
	struct wait_queue_head wait;
};

struct sk_buff_head {
	__u32 qlen;
};

struct sock {
	struct sock_common __sk_common;
	struct socket *sk_socket;
	__u16 sk_type, sk_protocol;
	__u8 sk_shutdown;
	int sk_err;
	__u32 sk_max_ack_backlog;
	struct socket_wq *sk_wq;
	struct sk_buff_head sk_receive_queue;
	struct pid *sk_peer_pid;
};

struct sockaddr_un {
	unsigned short sun_family;
};

struct unix_address {
	int len;
	struct sockaddr_un name[];
};

struct unix_sock {
	struct unix_address *addr;
	struct sock *peer;
};

struct socket {
	struct sock *sk;
	struct file *file;
};

struct inet_sock {
	__be16 inet_sport;
};

struct inet_connection_sock {
	struct inet_sock icsk_inet;
	struct {
		__u16 rcv_mss;
		__u32 lrcvtime; /* the jiffy in which data last arrived */
	} icsk_ack;
};

struct minmax_sample {
	__u32 t, v;
};

struct minmax {
	struct minmax_sample s[3];
};

struct tcp_sock {
	struct inet_connection_sock inet_conn;
	__u32 rcv_nxt, copied_seq, rcv_wup, rcv_wnd, snd_nxt, write_seq, snd_una, snd_wnd, snd_cwnd,
		packets_out;
	__u8 nonagle : 4;
	__u64 tcp_wstamp_ns;
	struct minmax rtt_min;
	struct list_head tsorted_sent_queue;
	struct rb_root out_of_order_queue;
};

struct sk_buff {
	char cb[48];
	__u64 skb_mstamp_ns;
	struct list_head tcp_tsorted_anchor;
};

#pragma clang attribute pop
