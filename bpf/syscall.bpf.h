/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Finds a system call's socket and user buffers from its registers. */
#pragma once

#include <asm/unistd.h>

#include "bpf/maps.bpf.h"

/* Four consecutive bytes as a little-endian word. */
#define WORD(a, b, c, d) ((__u32)(a) | (b) << 8 | (c) << 16 | (__u32)(d) << 24)

enum buffer_shape { SHAPE_NONE, SHAPE_FLAT, SHAPE_IOVEC, SHAPE_MSGHDR };

struct call {
	enum buffer_shape shape;
	bool write;
	int fd;
	int flags;
	const void *buffer;
	__u64 count;
};

#if defined(__TARGET_ARCH_x86)
#define CALL_NUMBER(regs) ((regs)->orig_ax)
#define CALL_ARG0(regs) ((regs)->di)
#define CALL_ARG1(regs) ((regs)->si)
#define CALL_ARG2(regs) ((regs)->dx)
#define CALL_ARG3(regs) ((regs)->r10)
#else
#define CALL_NUMBER(frame) ((frame)->syscallno)
#define CALL_ARG0(frame) ((frame)->orig_x0)
#define CALL_ARG1(frame) ((frame)->regs[1])
#define CALL_ARG2(frame) ((frame)->regs[2])
#define CALL_ARG3(frame) ((frame)->regs[3])
#endif

/* Returns false for a call that moves no socket data. */
static __always_inline bool decode_call(const struct pt_regs *regs, struct call *call)
{
	long number = (long)CALL_NUMBER(regs);

	switch (number) {
	case __NR_read:
	case __NR_write:
		call->shape = SHAPE_FLAT;
		call->write = number == __NR_write;
		break;
	case __NR_recvfrom:
	case __NR_sendto:
		call->shape = SHAPE_FLAT;
		call->write = number == __NR_sendto;
		call->flags = (int)CALL_ARG3(regs);
		break;
	case __NR_readv:
	case __NR_writev:
		call->shape = SHAPE_IOVEC;
		call->write = number == __NR_writev;
		break;
	case __NR_recvmsg:
	case __NR_sendmsg:
		call->shape = SHAPE_MSGHDR;
		call->write = number == __NR_sendmsg;
		call->flags = (int)CALL_ARG2(regs);
		break;
	case __NR_sendfile:
		call->shape = SHAPE_NONE;
		call->write = true;
		break;
	default:
		return false;
	}
	call->fd = (int)CALL_ARG0(regs);
	call->buffer = (const void *)CALL_ARG1(regs);
	call->count = CALL_ARG2(regs);
	return true;
}

static __always_inline const struct file *file_of(int fd)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	const struct fdtable *table = task->files->fdt;
	const struct file *file = NULL;

	if ((unsigned int)fd < table->max_fds)
		bpf_probe_read_kernel(&file, sizeof(void *), table->fd + fd);
	return file;
}

static __always_inline const struct sock *socket_of(int fd)
{
	const struct file *file = file_of(fd);

	if (!file || (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFSOCK)
		return NULL;

	const struct socket *socket = BPF_CORE_READ(file, private_data);

	return BPF_CORE_READ(socket, sk);
}

/* sk must be a tracepoint's argument, because its fields are loaded directly. */
static __always_inline bool is_descriptor_of(int fd, const struct sock *sk)
{
	const struct socket *socket = sk->sk_socket;
	const struct file *file = file_of(fd);

	return file && socket && socket->file == file;
}

/* The progress of copying a system call's buffers. */
struct cursor {
	struct user_iovec piece;
	const struct user_iovec *next;
	__u64 left_bytes;
	__u32 slot;
};

static __always_inline struct cursor start_cursor(const struct call *call, __u64 size)
{
	struct cursor cursor = { .next = call->buffer, .left_bytes = size, .slot = call->write };
	struct user_msghdr_head message;

	if (call->shape == SHAPE_FLAT) {
		cursor.piece = (struct user_iovec){ call->buffer, size };
	} else if (call->shape == SHAPE_MSGHDR) {
		bpf_probe_read_user(&message, sizeof(message), call->buffer);
		cursor.next = message.iov;
	}
	return cursor;
}

/* Moves to the next buffer if the current one is used up. Returns the bytes to copy, or -1. */
static __always_inline long next_piece(struct cursor *cursor)
{
	if (!cursor->piece.length &&
	    bpf_probe_read_user(&cursor->piece, sizeof(cursor->piece), cursor->next++))
		return -1;

	__u64 size = cursor->piece.length;

	if (size > cursor->left_bytes)
		size = cursor->left_bytes;
	return size > MAX_COPY_BYTES ? MAX_COPY_BYTES : (long)size;
}
