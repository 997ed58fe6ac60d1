/* Formats IPv4 and IPv6 peers. */
#include "wire/peer.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

void peer_describe(char *to, size_t capacity, struct socket_peer peer)
{
	struct in6_addr v6;
	char address[INET6_ADDRSTRLEN];

	memcpy(&v6, peer.address, sizeof(v6));

	bool mapped = peer.family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&v6);

	if (peer.family == AF_INET || mapped) {
		inet_ntop(AF_INET, peer.address + (mapped ? 12 : 0), address, sizeof(address));
		snprintf(to, capacity, "%s:%u", address, peer.port);
	} else if (peer.family == AF_INET6) {
		inet_ntop(AF_INET6, peer.address, address, sizeof(address));
		snprintf(to, capacity, "[%s]:%u", address, peer.port);
	}
}
