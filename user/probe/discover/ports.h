/* Works out which of a server's listening ports takes its requests, without connecting to any. */
#pragma once

#include "base/base.h"

#define MAX_LISTED_PORTS 8
#define PORTS_TEXT_BYTES 96

struct port_list {
	size_t count;
	int ports[MAX_LISTED_PORTS];
	bool has_more;
};

bool ports_have(const struct port_list *list, int64_t port);
/* Does nothing if the port is already in the list. */
void ports_add(struct port_list *list, int port);
/* If the port is in the list, drops all the others. */
void ports_keep_only(struct port_list *list, int64_t port);
/* Narrows the list by the port flags on a command line. Never empties the list. */
void ports_narrow_by_flags(struct port_list *list, char *const *argv);
/* The same, by dropping the default metrics ports of well-known programs. */
void ports_narrow_by_defaults(struct port_list *list);
/* Writes "port 80", or "ports 80, 81 and 82". Returns to. */
char *ports_text(char to[PORTS_TEXT_BYTES], const struct port_list *list);
