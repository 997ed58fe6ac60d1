/*
 * Sends and receives whole messages on a unix stream socket, each with an optional descriptor. Both
 * functions return false if the peer has gone.
 */
#pragma once

#include <sys/uio.h>

#include "base/base.h"

/* fd may be -1. The iovecs are modified. */
bool socket_send(int socket, struct iovec *pieces, size_t count, int fd);
/* If fd is NULL, a descriptor that arrives is discarded. */
bool socket_receive(int socket, void *to, size_t bytes, int *fd);
