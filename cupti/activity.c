/* Converts CUPTI's activity records to ring records, and sends each kernel name once. */
#include <pthread.h>
#include <string.h>

#include "cupti/agent.h"
#include "cupti/layout.h"

#define NAME_PROBES 8
#define BATCH_RECORDS 64
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)
#define FIELD(type, record, offset) (*(const type *)((const char *)(record) + (offset)))

/*
 * A hash table of the kernel names that have been sent. The key is a hash of the name's text, since
 * its address can be given to another name after a module is unloaded. A name's id is its index
 * plus one. An evicted name is sent again when its kernel next runs.
 */
static uint64_t names[AGENT_MAX_NAMES];
static pthread_mutex_t names_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool expects_unfinished;

void activity_forget_names(void)
{
	pthread_mutex_lock(&names_lock);
	memset(names, 0, sizeof(names));
	pthread_mutex_unlock(&names_lock);
}

void activity_expect_unfinished(bool expect)
{
	expects_unfinished = expect;
}

/* Never 0. It takes a word at a time, because mangled names run to thousands of bytes. */
static uint64_t hash_of(const char *name)
{
	size_t left = strnlen(name, AGENT_MAX_TEXT_BYTES - 1);
	uint64_t hash = left, word;

	for (; left >= sizeof(word); left -= sizeof(word), name += sizeof(word)) {
		memcpy(&word, name, sizeof(word));
		hash = (hash ^ word) * GOLDEN_RATIO;
		hash ^= hash >> 32;
	}
	for (word = 0; left; left--)
		word = word << 8 | (uint8_t)*name++;
	return (hash ^ word) * GOLDEN_RATIO ?: 1;
}

static uint32_t name_id(const char *name)
{
	uint64_t hash = hash_of(name);
	uint32_t at = (hash >> 48) % AGENT_MAX_NAMES;

	for (int i = 1; i < NAME_PROBES && names[at] && names[at] != hash; i++)
		at = (at + 1) % AGENT_MAX_NAMES;
	if (names[at] != hash)
		names[at] = ring_put_text(SLOT_NAME, at + 1, name) ? hash : 0;
	return names[at] ? at + 1 : 0;
}

static void read_graph(const CUpti_Activity *record, struct gpu_work *work)
{
	work->kind = WORK_GRAPH;
	work->correlation = FIELD(uint32_t, record, GRAPH_AT_CORRELATION);
	work->device = FIELD(uint32_t, record, GRAPH_AT_DEVICE);
	work->stream = FIELD(uint32_t, record, GRAPH_AT_STREAM);
}

static void read_kernel(const CUpti_Activity *record, struct gpu_work *work)
{
	const char *name = FIELD(char *const, record, KERNEL_AT_NAME);

	work->kind = WORK_KERNEL;
	work->correlation = FIELD(uint32_t, record, KERNEL_AT_CORRELATION);
	work->device = FIELD(uint32_t, record, KERNEL_AT_DEVICE);
	work->stream = FIELD(uint32_t, record, KERNEL_AT_STREAM);
	work->amount = FIELD(uint32_t, record, KERNEL_AT_GRID_X);
	work->name = name ? name_id(name) : 0;
}

static void read_copy(const CUpti_Activity *record, struct gpu_work *work)
{
	uint8_t direction = FIELD(uint8_t, record, COPY_AT_DIRECTION);
	bool is_peer = record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2;

	if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
		work->kind = WORK_MEMSET;
	else if (direction == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD)
		work->kind = WORK_COPY_TO_DEVICE;
	else if (direction == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH)
		work->kind = WORK_COPY_TO_HOST;
	else
		work->kind = WORK_COPY;
	work->correlation =
		FIELD(uint32_t, record, is_peer ? PEER_COPY_AT_CORRELATION : COPY_AT_CORRELATION);
	work->device = FIELD(uint32_t, record, COPY_AT_DEVICE);
	work->stream = FIELD(uint32_t, record, COPY_AT_STREAM);
	work->amount = FIELD(uint64_t, record, COPY_AT_BYTES);
}

/* Returns false for a kind that another profiler has enabled. */
static bool read_record(const CUpti_Activity *record, struct gpu_work *work)
{
	bool is_graph = record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE;

	if (is_graph)
		read_graph(record, work);
	else if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
		read_kernel(record, work);
	else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY ||
		 record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2 ||
		 record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
		read_copy(record, work);
	else
		return false;
	work->start_ns = FIELD(int64_t, record, is_graph ? GRAPH_AT_START : AT_START);
	work->end_ns = FIELD(int64_t, record, is_graph ? GRAPH_AT_END : AT_END);
	return true;
}

/*
 * The lock keeps a name's id from being reused before the record that uses it is in the ring. CUPTI
 * is never called under the lock.
 */
static void send_batch(const CUpti_Activity *const *records, size_t count)
{
	pthread_mutex_lock(&names_lock);
	for (size_t i = 0; i < count; i++) {
		struct gpu_work work = {};

		if (read_record(records[i], &work) && (work.end_ns || !expects_unfinished))
			ring_put_work(&work);
	}
	pthread_mutex_unlock(&names_lock);
}

void activity_send(uint8_t *buffer, size_t used)
{
	const CUpti_Activity *batch[BATCH_RECORDS];
	CUpti_Activity *record = NULL;
	size_t count = 0;

	while (used && cupti.ActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
		batch[count++] = record;
		if (count == BATCH_RECORDS) {
			send_batch(batch, count);
			count = 0;
		}
	}
	send_batch(batch, count);
}
