/* Loops over partial sends and receives, and passes descriptors with SCM_RIGHTS. */
#include "privilege/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union control {
	struct cmsghdr head;
	char bytes[CMSG_SPACE(sizeof(int))];
};

bool socket_send(int socket, struct iovec *pieces, size_t count, int fd)
{
	union control control = { .bytes = {} };
	struct msghdr message = { .msg_iov = pieces,
				  .msg_iovlen = count,
				  .msg_control = &control,
				  .msg_controllen = fd < 0 ? 0 : sizeof(control) };

	control.head = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(&control.head), &fd, sizeof(fd));
	for (size_t left = 1; left;) {
		ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);

		if (sent < 0 && errno == EINTR)
			continue;
		if (sent < 0)
			return false;
		message.msg_controllen = left = 0;
		for (struct iovec *piece = pieces; piece < pieces + count; piece++) {
			size_t taken = MIN((size_t)sent, piece->iov_len);

			if (taken)
				piece->iov_base = (char *)piece->iov_base + taken;
			left += piece->iov_len -= taken;
			sent -= (ssize_t)taken;
		}
	}
	return true;
}

bool socket_receive(int socket, void *to, size_t bytes, int *fd)
{
	for (size_t got = 0; got < bytes;) {
		union control control;
		struct msghdr message = { .msg_iov =
						  &(struct iovec){ (char *)to + got, bytes - got },
					  .msg_iovlen = 1,
					  .msg_control = &control,
					  .msg_controllen = fd ? sizeof(control) : 0 };
		ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);

		if (size < 0 && errno == EINTR)
			continue;
		if (size <= 0)
			return false;
		if (fd && message.msg_controllen)
			memcpy(fd, CMSG_DATA(&control.head), sizeof(*fd));
		got += size;
	}
	return true;
}
