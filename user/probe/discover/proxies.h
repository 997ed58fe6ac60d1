/*
 * Tells whether a general proxy, such as nginx, has an LLM server behind it. The evidence is an
 * open TCP connection from the proxy to a port on which a traced server takes requests. Both ends
 * must be seen, so a server on another host is no evidence.
 */
#pragma once

#include "probe/discover/target.h"

/*
 * Appends to roots each int in proxies that is the root of a proxy with such a connection. targets
 * has a pointer to the struct target of each traced server.
 */
void proxies_select(const struct buffer *proxies, const struct buffer *targets,
		    struct buffer *roots);
