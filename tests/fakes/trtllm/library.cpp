/*
 * A mock of libtensorrt_llm.so: the functions that ttft probes, with the real namespaces and
 * parameters, so that the compiler gives them the real names and registers. They do nothing but
 * call another function, which gives them a real prologue.
 *
 * The declarations follow kvCacheManager.h, llmRequest.h, inflightBatchingUtils.h and
 * kvCacheManagerV2Utils.cpp upstream.
 */
#include <cstdint>
#include <memory>
#include <vector>

#define CALLED __attribute__((noipa))

static volatile uint64_t last_used;

CALLED static void work()
{
}

/* The value must outlive a call, so the caller begins by pushing a register. */
static inline void use(uint64_t value)
{
	work();
	last_used = value;
}

namespace at
{
/* Its destructor makes it a result that is returned through a pointer. */
struct Tensor {
	~Tensor();
	void *storage;
};

Tensor::~Tensor() = default;
} // namespace at

namespace tensorrt_llm::runtime
{
struct ITensor {
};
} // namespace tensorrt_llm::runtime

namespace tensorrt_llm::batch_manager
{
struct LlmRequest {
#ifdef MOVED_FIELDS
	void *table;
#endif
	uint64_t id;
	int32_t prompt_tokens;

	void createSerializedResult(std::vector<char> &, bool &, bool, int32_t);
};

CALLED void LlmRequest::createSerializedResult(std::vector<char> &, bool &, bool, int32_t)
{
	use(id);
}

using RequestVector = std::vector<std::shared_ptr<LlmRequest>>;

namespace utils
{
CALLED void sortRequests(RequestVector &prompts, RequestVector &, bool)
{
	use(prompts.size());
}
} // namespace utils

#ifndef SECOND_MANAGER_ONLY
namespace kv_cache_manager
{
struct KVCacheManager {
	int32_t copyBlockOffsets(runtime::ITensor &, int32_t slot, uint64_t id) const;
	void addToken(uint64_t id);
};

CALLED int32_t KVCacheManager::copyBlockOffsets(runtime::ITensor &, int32_t, uint64_t id) const
{
	use(id);
	return 0;
}

CALLED void KVCacheManager::addToken(uint64_t id)
{
	use(id);
}
} // namespace kv_cache_manager
#endif

#ifndef FIRST_MANAGER_ONLY
namespace kv_cache_manager_v2
{
struct IndexMapper {
	at::Tensor getCopyIndex(std::vector<uint64_t> const &ids, int32_t prompts, int32_t beams);
};

CALLED at::Tensor IndexMapper::getCopyIndex(std::vector<uint64_t> const &ids, int32_t, int32_t)
{
	use(ids.size());
	return {};
}
} // namespace kv_cache_manager_v2
#endif
} // namespace tensorrt_llm::batch_manager

using namespace tensorrt_llm::batch_manager;

/* These replace the real library's Python bindings. */
#pragma GCC visibility push(default)
extern "C" {

#ifndef SECOND_MANAGER_ONLY
void add_token(uint64_t id)
{
	kv_cache_manager::KVCacheManager().addToken(id);
}

void copy_block_offsets(const uint64_t *ids, int32_t count)
{
	tensorrt_llm::runtime::ITensor output;

	for (int32_t slot = 0; slot < count; slot++)
		kv_cache_manager::KVCacheManager().copyBlockOffsets(output, slot, ids[slot]);
}
#endif

#ifndef FIRST_MANAGER_ONLY
void get_copy_index(const uint64_t *ids, int32_t count, int32_t prompts)
{
	kv_cache_manager_v2::IndexMapper().getCopyIndex({ ids, ids + count }, prompts, 1);
}
#endif

void sort_requests(const uint64_t *ids, int32_t count, int32_t prompts)
{
	RequestVector parts[2];

	for (int32_t i = 0; i < count; i++)
		parts[i >= prompts].emplace_back(std::make_shared<LlmRequest>())->id = ids[i];
	utils::sortRequests(parts[0], parts[1], false);
}

void create_result(uint64_t id, int32_t prompt_tokens)
{
	static char anywhere;
	LlmRequest request = {};
	std::vector<char> result;
	bool is_final;

#ifdef MOVED_FIELDS
	request.table = &anywhere;
#endif
	(void)anywhere;
	request.id = id;
	request.prompt_tokens = prompt_tokens;
	request.createSerializedResult(result, is_final, false, 0);
}
}
