/* Which of a server's listening ports takes its requests. ttft sends nothing to find that out. */
#pragma once

#include "base/base.h"

#define MAX_LISTED_PORTS 8
#define PORTS_TEXT_BYTES 96

struct port_list {
	size_t count;
	int ports[MAX_LISTED_PORTS];
	bool has_more;
};

/* One that is there already is not added again. */
void ports_add(struct port_list *list, int port);
/* If the port is in the list, drops all the others. */
void ports_keep_only(struct port_list *list, int64_t port);
/* Narrows the list by what a command line says of its ports. It never empties it. */
void ports_narrow_by_flags(struct port_list *list, char *const *argv);
/* The same, by the ports on which well-known programs serve metrics. */
void ports_narrow_by_defaults(struct port_list *list);
/* "port 80", or "ports 80, 81 and 82". Returns to. */
char *ports_text(char to[PORTS_TEXT_BYTES], const struct port_list *list);
