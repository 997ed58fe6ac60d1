/* The list of a socket's unread segments. arrivals.h explains its use. */
#include "wire/arrivals.h"

static struct arrival *items(const struct arrivals *arrivals)
{
	return (struct arrival *)arrivals->list.data;
}

static size_t count(const struct arrivals *arrivals)
{
	return arrivals->list.size / sizeof(struct arrival);
}

void arrivals_add(struct arrivals *arrivals, struct arrival new)
{
	if (count(arrivals)) {
		struct arrival *last = &items(arrivals)[count(arrivals) - 1];

		/*
		 * A closed window opened at the server's next read. If no such read has been seen,
		 * the read is still under way, because a nearby sender can resume before it
		 * returns. The new segment's time is used then.
		 */
		int64_t read_ns = arrivals->last_read_ns;
		int64_t opened_ns =
			read_ns > last->time_ns ? MIN(read_ns, new.time_ns) : new.time_ns;

		new.window_closed_ns = last->window_closed_ns +
				       (last->window_closed ? opened_ns - last->time_ns : 0);
		if (last->offset == new.offset ||
		    count(arrivals) - arrivals->first == MAX_ARRIVALS) {
			*last = new;
			return;
		}
	}
	buffer_append(&arrivals->list, &new, sizeof(new));
}

/* The last segment that starts at or before offset, or NULL. */
static const struct arrival *last_from(const struct arrivals *arrivals, uint32_t offset)
{
	const struct arrival *found = NULL;

	for (size_t i = arrivals->first; i < count(arrivals); i++) {
		if (offset_before(offset, items(arrivals)[i].offset))
			break;
		found = &items(arrivals)[i];
	}
	return found;
}

const struct arrival *arrivals_find(const struct arrivals *arrivals, uint32_t offset)
{
	const struct arrival *found = last_from(arrivals, offset);

	return found && (!found->length || offset - found->offset < found->length) ? found : NULL;
}

bool arrivals_unread(const struct arrivals *arrivals, uint32_t offset)
{
	const struct arrival *last = count(arrivals) ? &items(arrivals)[count(arrivals) - 1] : NULL;

	return last && offset_before(offset + 1, last->offset + last->length);
}

void arrivals_consume(struct arrivals *arrivals, uint32_t offset, int64_t time_ns)
{
	const struct arrival *current = last_from(arrivals, offset);

	arrivals->last_read_ns = time_ns;
	if (current)
		arrivals->first = current - items(arrivals);
	if (arrivals->first > count(arrivals) / 2) {
		buffer_drop_front(&arrivals->list, arrivals->first * sizeof(struct arrival));
		arrivals->first = 0;
	}
}

void arrivals_clear(struct arrivals *arrivals)
{
	buffer_free(&arrivals->list);
	*arrivals = (struct arrivals){};
}
