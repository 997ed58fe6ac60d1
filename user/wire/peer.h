/* The far end of an IP socket, as text. */
#pragma once

#include "base/base.h"
#include "bpf/records.h"

/* Writes ADDRESS:PORT. Writes nothing if the peer has no IP address. */
void peer_describe(char *to, size_t capacity, struct socket_peer peer);
