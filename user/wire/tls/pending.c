#include "wire/tls/pending.h"

struct half_key half_key_of(const void *tag, uint32_t pid, enum half_kind kind)
{
	struct half_key key = { .pid = pid, .kind = kind };

	memcpy(&key.seal, tag, sizeof(key.seal));
	return key;
}

struct half *half_new(int64_t time_ns, const void *data, size_t size)
{
	struct half *half = xzalloc(sizeof(*half) + size);

	half->time_ns = time_ns;
	half->size = size;
	memcpy(half->data, data, size);
	return half;
}

static struct half *detach(struct halves *halves, struct half *half)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it misreads uthash's macros */
	HASH_DEL(halves->by_key, half);
	halves->bytes -= sizeof(*half) + half->size;
	return half;
}

struct half *halves_take(struct halves *halves, struct half_key key)
{
	struct half *half;

	/* NOLINTNEXTLINE(clang-analyzer-*) */
	HASH_FIND(hh, halves->by_key, &key, sizeof(key), half);
	return half ? detach(halves, half) : NULL;
}

void halves_put(struct halves *halves, struct half_key key, struct half *half)
{
	struct half *twin = halves_take(halves, key);

	if (twin) {
		free(twin);
		free(half);
		return;
	}
	half->key = key;
	HASH_ADD(hh, halves->by_key, key, sizeof(key), half);
	halves->bytes += sizeof(*half) + half->size;
	while (halves->by_key && halves->bytes > MAX_HALVES_BYTES)
		free(detach(halves, halves->by_key)); /* NOLINT(clang-analyzer-*) */
}

void halves_expire(struct halves *halves, int64_t now_ns)
{
	/* NOLINTNEXTLINE(clang-analyzer-*) */
	while (halves->by_key && halves->by_key->time_ns < now_ns - MAX_HALF_AGE_NS)
		free(detach(halves, halves->by_key));
}
