/* The table of TLS connections: routes socket and cipher records to their sessions. */
#include "wire/tls/tls.h"

#include <utlist.h>

#include "wire/budget.h"
#include "wire/tls/session.h"

/* A closed connection is kept this long: a stalled server can read a request long after a reset. */
#define LINGER_NS (60 * NS_PER_S)

struct entry {
	uint64_t id;
	bool has_tls; /* false for a socket from before the trace, until its first call tells */
	struct tls_session session;
	struct share share;
	struct entry *prev, *next;
	UT_hash_handle hh;
};

struct tls {
	struct tls_options options;
	struct entry *by_id, *closed;
	struct pending_table pending;
	struct budget budget;	       /* for the sessions only, apart from that of sockets.c */
	int64_t loss_ns;	       /* when the kernel last lost a record */
	bool unreadable[2], warned[2]; /* at a server, and at a client */
};

static struct entry *find(const struct tls *tls, uint64_t id)
{
	struct entry *entry;

	HASH_FIND(hh, tls->by_id, &id, sizeof(id), entry);
	return entry;
}

bool tls_mute(struct tls *tls, uint64_t socket)
{
	struct entry *entry = find(tls, socket);

	if (entry)
		entry->session.plaintext.is_muted = true;
	return entry;
}

struct tls *tls_new(const struct tls_options *options)
{
	struct tls *tls = xzalloc(sizeof(*tls));

	tls->options = *options;
	return tls;
}

static void forget(struct tls *tls, struct entry *entry)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(tls->by_id, entry);
	if (entry->session.closed_ns)
		DL_DELETE(tls->closed, entry);
	tls_session_clear(&entry->session);
	share_resize(&entry->share, entry->share.held_bytes, 0);
	free(entry);
}

static void recount(struct entry *entry)
{
	share_resize(&entry->share, entry->share.held_bytes,
		     tls_session_held_bytes(&entry->session));
}

/* Clears the sessions that use the most memory, until a quarter of the limit is free. */
static void free_largest(struct tls *tls)
{
	const size_t *held_bytes = &tls->budget.held_bytes, enough = MAX_SESSIONS_BYTES / 4 * 3;

	for (size_t least = MAX_SESSIONS_BYTES; least && *held_bytes > enough; least /= 2)
		for (struct entry *entry = tls->by_id; entry && *held_bytes > enough;
		     entry = entry->hh.next) {
			if (entry->share.held_bytes < least)
				continue;
			tls_session_clear(&entry->session);
			recount(entry);
		}
}

static void feed(struct tls *tls, struct entry *entry, const struct socket_record *record,
		 const char *data)
{
	tls_session_take(&entry->session, record, data);
	recount(entry);
	if (tls->budget.held_bytes > MAX_SESSIONS_BYTES)
		free_largest(tls);
}

void tls_free(struct tls *tls)
{
	if (!tls)
		return;
	while (tls->by_id)
		/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
		forget(tls, tls->by_id);
	pending_expire(&tls->pending, INT64_MAX);
	free(tls);
}

static struct entry *add(struct tls *tls, const struct socket_record *record)
{
	struct entry *entry = xzalloc(sizeof(*entry));

	if (HASH_COUNT(tls->by_id) == MAX_SOCKETS) {
		if (!tls->closed)
			plaintext_notify(&tls->by_id->session.plaintext, RECORD_DROPPED,
					 (int64_t)record->time_ns);
		forget(tls, tls->closed ?: tls->by_id);
	}
	entry->id = record->socket;
	entry->share.budget = &tls->budget;
	entry->session.plaintext =
		(struct plaintext){ tls->options.plaintext, { .socket = record->socket } };
	entry->session.pending = &tls->pending;
	HASH_ADD(hh, tls->by_id, id, sizeof(entry->id), entry);
	return entry;
}

static void take_cipher(struct tls *tls, const struct socket_record *record, const char *data)
{
	const uint64_t call[] = { record->time_ns, record->thread };
	struct pending_key untagged = pending_key_of(call, record->pid, PENDING_ENCRYPTING);
	struct bytes text = { data + TLS_TAG_BYTES, record->length - TLS_TAG_BYTES };
	struct entry *entry;
	struct pending_side *pending;

	if (record->kind == RECORD_ENCRYPTING) {
		pending_put(&tls->pending, untagged,
			    pending_new((int64_t)record->time_ns, text.data, text.size));
	} else if (record->kind == RECORD_ENCRYPTED) {
		if ((pending = pending_take(&tls->pending, untagged)))
			pending_put(&tls->pending,
				    pending_key_of(data, record->pid, PENDING_ENCRYPTED), pending);
	} else if ((pending = pending_take(&tls->pending,
					   pending_key_of(data, record->pid, PENDING_READ)))) {
		if ((entry = find(tls, pending->socket)))
			tls_session_decrypted(&entry->session, pending, *record, text);
		free(pending);
	}
}

static void take_tls_socket(struct tls *tls, struct entry *entry,
			    const struct socket_record *record, const char *data)
{
	struct tls_session *session = &entry->session;
	bool was_closed = session->closed_ns;

	if (!entry->has_tls)
		session->plaintext.base.flags = record->flags & (FLAG_TCP | FLAG_CLIENT);
	entry->has_tls = true;

	bool is_client = session->plaintext.base.flags & FLAG_CLIENT;

	if (!session->probed_ns && (record->kind == RECORD_READ || record->kind == RECORD_WRITE)) {
		session->probed_ns =
			tls->options.probe(tls->options.context, (int)record->pid, is_client);
		session->is_unreadable = !known(session->probed_ns);
		if (session->is_unreadable)
			tls->options.mute(tls->options.context, entry->id);
	}
	feed(tls, entry, record, data);
	tls->unreadable[is_client] |= session->is_unreadable;
	session->is_unreadable = false;
	if (session->closed_ns && !was_closed)
		DL_APPEND(tls->closed, entry);
}

/*
 * A connection from before the trace shows whether it has TLS only at its first read or write. The
 * segments before that call may be a request's, so a session keeps their times meanwhile.
 */
static void take_undecided(struct tls *tls, struct entry *entry, const struct socket_record *record)
{
	if (!entry && record->kind == RECORD_OPEN && !(record->flags & FLAG_FRESH))
		add(tls, record);
	else if (entry && record->kind == RECORD_SEGMENT)
		feed(tls, entry, record, NULL);
	else if (entry)
		forget(tls, entry);
}

bool tls_filter(struct tls *tls, const struct socket_record *record, const char *data)
{
	struct entry *entry = find(tls, record->socket);

	if (record->kind == RECORD_ENCRYPTING || record->kind == RECORD_ENCRYPTED ||
	    record->kind == RECORD_DECRYPTED) {
		take_cipher(tls, record, data);
	} else if (record->flags & FLAG_TLS || (entry && entry->has_tls)) {
		take_tls_socket(tls, entry ?: add(tls, record), record, data);
	} else {
		take_undecided(tls, entry, record);
		return false;
	}
	return true;
}

void tls_expire(struct tls *tls, int64_t now_ns, bool had_loss)
{
	if (had_loss) {
		tls->loss_ns = now_ns;
		for (struct entry *entry = tls->by_id; entry; entry = entry->hh.next)
			tls_session_suspect_loss(&entry->session, now_ns);
	}
	for (int at_client = 0; at_client < 2; at_client++) {
		struct event warning = { EVENT_WARNING, now_ns,
					 .warning = { at_client ? WARNING_CLIENT_TLS :
								  WARNING_TLS } };

		/*
		 * Just after a loss, missing plaintext does not mean that the library is
		 * unreadable.
		 */
		if (tls->unreadable[at_client] && !tls->warned[at_client] &&
		    now_ns - tls->loss_ns > NS_PER_S) {
			event_send(&tls->options.warnings, &warning);
			tls->warned[at_client] = true;
		}
		tls->unreadable[at_client] = false;
	}
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	while (tls->closed && now_ns - tls->closed->session.closed_ns > LINGER_NS) {
		plaintext_notify(&tls->closed->session.plaintext, RECORD_CLOSED, now_ns);
		forget(tls, tls->closed);
	}
	pending_expire(&tls->pending, now_ns);
}
