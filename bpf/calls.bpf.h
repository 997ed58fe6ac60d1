/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The uprobe on an engine's functions, which reads their arguments as a struct uprobe_spec says.
 *
 * ttft uses no return probes. A return probe replaces the return address, and a C++ exception that
 * unwinds through it kills the process.
 */
#pragma once

#include "bpf/maps.bpf.h"

/* Indexed by the cookie that each uprobe is attached with. */
MAP(uprobe_specs, BPF_MAP_TYPE_ARRAY, __u32, struct uprobe_spec, MAX_UPROBE_SPECS);

static __always_inline void read_arguments(const struct pt_regs *regs,
					   __u64 arguments[UPROBE_ARGUMENTS])
{
#if defined(__TARGET_ARCH_x86)
	arguments[0] = BPF_CORE_READ(regs, di);
	arguments[1] = BPF_CORE_READ(regs, si);
	arguments[2] = BPF_CORE_READ(regs, dx);
	arguments[3] = BPF_CORE_READ(regs, cx);
#else
	bpf_core_read(arguments, UPROBE_ARGUMENTS * sizeof(*arguments), &regs->regs);
#endif
}

static __always_inline __u64 fifth_argument(const struct pt_regs *regs)
{
#if defined(__TARGET_ARCH_x86)
	return BPF_CORE_READ(regs, r8);
#else
	return BPF_CORE_READ(regs, regs[4]);
#endif
}

static __always_inline __s64 read_value(const struct uprobe_value *wanted, __u64 value)
{
	for (int hop = 0; hop < UPROBE_HOPS && hop < wanted->hops; hop++) {
		const void *from = (const void *)(value + wanted->offsets[hop]);
		bool is_short = hop + 1 == wanted->hops && wanted->bytes == sizeof(__s32);

		value = 0;
		if (is_short ? bpf_probe_read_user(&value, sizeof(__s32), from) :
			       bpf_probe_read_user(&value, sizeof(value), from))
			return VALUE_UNREADABLE;
	}
	return wanted->bytes == sizeof(__s32) ? (__s32)value : (__s64)value;
}

struct call_record {
	struct socket_record head;
	__s64 values[UPROBE_VALUES];
};

struct items_record {
	struct call_record call;
	__s64 items[UPROBE_ITEMS];
};

#define SHARED_PTR_BYTES 16
#define POINTERS_AT_ONCE 32

static __always_inline struct items_record *items_scratch(void)
{
	__u32 slot = 2;

	return bpf_map_lookup_elem(&scratch, &slot);
}

/* Fills some items from that index on. It is global, so that the verifier checks it only once. */
__noinline int follow_pointers(__u64 from, __u64 index, __u64 end)
{
	struct items_record *record = items_scratch();

	for (int i = 0; record && i < POINTERS_AT_ONCE; i++, from += SHARED_PTR_BYTES) {
		__u64 at = index + i;
		const void *pointer = NULL;

		barrier_var(at);
		if (at >= end || at >= UPROBE_ITEMS)
			break;
		bpf_probe_read_user(&pointer, sizeof(pointer), (const void *)from);
		bpf_probe_read_user(&record->items[at], sizeof(__s64), pointer);
	}
	return 0;
}

/*
 * Adds a std::vector's items after the first count, and returns the new count. A std::vector begins
 * with pointers to its first item, and past its last. An item that cannot be read is 0.
 */
__noinline int add_items(__u64 vector, __u64 count, __u64 holds_pointers)
{
	struct items_record *record = items_scratch();
	__u64 bounds[2] = {};

	bpf_probe_read_user(bounds, sizeof(bounds), (const void *)vector);

	__u64 added = (bounds[1] - bounds[0]) / (holds_pointers ? SHARED_PTR_BYTES : sizeof(__s64));

	if (added > UPROBE_ITEMS - count)
		added = UPROBE_ITEMS - count;
	barrier_var(added);
	if (!record || added > UPROBE_ITEMS)
		return 0;
	if (!holds_pointers) {
		bpf_probe_read_user(record->items, added * sizeof(__s64), (const void *)bounds[0]);
		return (int)added;
	}
	for (__u64 i = 0; i < UPROBE_ITEMS && i < added; i += POINTERS_AT_ONCE)
		follow_pointers(bounds[0] + i * SHARED_PTR_BYTES, count + i, count + added);
	return (int)(count + added);
}

static __always_inline long push_with_items(const struct call_record *call,
					    const struct uprobe_spec *spec,
					    const __u64 arguments[UPROBE_ARGUMENTS])
{
	struct items_record *record = items_scratch();
	__u64 count = (__u32)add_items(arguments[spec->vector_arguments[0] % UPROBE_ARGUMENTS], 0,
				       spec->holds_pointers);

	if (!record)
		return -1;
	record->call = *call;
	if (spec->vector_count > 1) {
		record->call.values[0] = (__s64)count;
		count = (__u32)add_items(arguments[spec->vector_arguments[1] % UPROBE_ARGUMENTS],
					 count, spec->holds_pointers);
	}
	barrier_var(count);
	if (count > UPROBE_ITEMS)
		return -1;
	record->call.head.length += count * sizeof(__s64);
	return push(record, sizeof(record->call) + count * sizeof(__s64));
}

SEC("uprobe")
int on_entry(struct pt_regs *regs)
{
	__u32 index = bpf_get_attach_cookie(regs), pid;
	struct process_state *process = current_process(&pid);
	const struct uprobe_spec *spec = bpf_map_lookup_elem(&uprobe_specs, &index);
	__u64 arguments[UPROBE_ARGUMENTS];
	struct call_record record;

	if (!process || !spec)
		return 0;
	__builtin_memset(&record, 0, sizeof(record));
	record.head.time_ns = bpf_ktime_get_ns();
	record.head.kind = RECORD_CALL;
	record.head.offset = index;
	record.head.length = sizeof(record.values);
	record.head.pid = pid;
	record.head.thread = (__u32)bpf_get_current_pid_tgid();
	record.head.flags = process->dropped_call ? FLAG_AFTER_DROP : 0;
	read_arguments(regs, arguments);
	for (int i = 0; i < UPROBE_VALUES; i++)
		if (spec->values[i].bytes)
			record.values[i] =
				read_value(&spec->values[i],
					   arguments[spec->values[i].argument % UPROBE_ARGUMENTS]);
	if (spec->vector_count ? push_with_items(&record, spec, arguments) :
				 push(&record, sizeof(record))) {
		process->dropped_call = true;
		count_lost();
	} else if (record.head.flags) {
		process->dropped_call = false;
	}
	return 0;
}
