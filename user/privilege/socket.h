/* Whole messages on a unix stream socket, each with a descriptor or -1. False if the peer has gone.
 */
#pragma once

#include <sys/uio.h>

#include "base/base.h"

/* It uses the pieces up. */
bool socket_send(int socket, struct iovec *pieces, size_t count, int fd);
/* If fd is NULL, one that came is dropped. */
bool socket_receive(int socket, void *to, size_t bytes, int *fd);
