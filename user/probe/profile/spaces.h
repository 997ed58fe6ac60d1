/* What the unwinder knows of each sampled process's address space: its code, and its Python. */
#pragma once

#include "base/table.h"
#include "capture/event.h"
#include "probe/profile/code_map.h"
#include "probe/profile/python.h"
#include "probe/profile/sampler.h"

struct address_space {
	UT_hash_handle hh;
	int pid;
	uint64_t image;
	struct code_map map;
	struct python python;
	uint64_t interpreter_inode; /* of the file that has Python's own code */
	int64_t searched_ns;	    /* the read_ns of the map in which Python was last looked for */
	bool is_settled;	    /* Python was found, or is known to be unreadable */
};

/* Set the first two members, and leave the rest zero. */
struct spaces {
	struct sampler *sampler;    /* is told of each Python that is found */
	struct event_sink warnings; /* gets each kind of EVENT_WARNING once */
	struct address_space *all;
	uint64_t warned;
};

/* The space of the sample's process, which has code at pc. Valid until the next call. */
struct address_space *spaces_find(struct spaces *spaces, const struct sample *sample, uint64_t pc);
void spaces_warn(struct spaces *spaces, enum warning warning, const char *subject);
void spaces_drop_exited(struct spaces *spaces);
void spaces_free(struct spaces *spaces);
