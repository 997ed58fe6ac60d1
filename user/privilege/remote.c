/* Sends the parser's queries, and unpacks the helper's replies. */
#include "privilege/remote.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "capture/codec.h"
#include "privilege/socket.h"

static void deliver_part(struct remote_server *server, struct part part, const char *bytes)
{
	struct event event;
	struct caller caller;

	if (part.kind == PART_STATUS) {
		memcpy(&server->status, bytes, sizeof(server->status));
	} else if (part.kind == PART_CALLER) {
		memcpy(&caller, bytes, sizeof(caller));
		server->sinks.callers.take(server->sinks.callers.context, &caller);
	} else if (event_decode(bytes, part.bytes, &event, &(int64_t){ 0 }) > 0) {
		event_send(&server->sinks.events, &event);
	}
}

/* Reads the whole reply first, because delivering one of its parts may send another query. */
static int64_t exchange(struct remote *remote, const struct query *query, struct buffer *data,
			int *fd)
{
	struct iovec piece = { (void *)query, sizeof(*query) };
	struct reply reply;
	struct part part;

	if (!socket_send(remote->socket, &piece, 1, -1) ||
	    !socket_receive(remote->socket, &reply, sizeof(reply), fd))
		_exit(EXIT_FAILURE);

	char *parts = xrealloc(NULL, reply.bytes);

	if (!socket_receive(remote->socket, parts, reply.bytes, NULL))
		_exit(EXIT_FAILURE);
	for (const char *at = parts; at < parts + reply.bytes; at += part.bytes) {
		memcpy(&part, at, sizeof(part));
		at += sizeof(part);
		if (part.kind == PART_LINE)
			log_line("%s", at);
		else if (part.kind == PART_DATA)
			buffer_append(data, at, part.bytes);
		else if (remote->servers[part.slot])
			deliver_part(remote->servers[part.slot], part, at);
	}
	free(parts);
	return reply.result;
}

int64_t remote_ask(struct remote *remote, const struct query *query, struct buffer *data)
{
	return exchange(remote, query, data, NULL);
}

int64_t remote_command(struct remote *remote, enum query_kind kind, size_t slot, int64_t number)
{
	return remote_ask(remote, &(struct query){ kind, slot, number }, NULL);
}

static int ask_about_file(struct remote *remote, enum query_kind kind, const char *path, int *fd)
{
	struct query query = { kind };

	if (strlen(path) >= PATH_MAX)
		return log_error(-ENAMETOOLONG,
				 "the capture's name is too long; give -w a shorter path");
	text_copy(query.path, sizeof(query.path), path, strlen(path));
	return (int)exchange(remote, &query, NULL, fd);
}

static int create_file(void *remote, const char *path)
{
	int fd = -1, error = ask_about_file(remote, QUERY_CREATE, path, &fd);

	if (error >= 0 && fd < 0)
		return log_error(-EMFILE, "cannot keep %s open; raise ulimit -n", path);
	return error < 0 ? error : fd;
}

static int delete_file(void *remote, const char *path)
{
	return ask_about_file(remote, QUERY_DELETE, path, NULL);
}

void remote_delegate_files(struct remote *remote)
{
	file_set_proxy(&(struct file_proxy){ create_file, delete_file, remote });
}
