/* Which command lines are taken for a router or a proxy. */
#include "engine/engine.h"
#include "engine/routers.h"
#include "tests/unit/unit.h"

/* No engine may claim the same command line. */
static const char *name_of(char *const *argv)
{
	const struct known_router *router = known_router_of(argv);

	for (const struct engine *const *engine = engines; router && *engine; engine++)
		assert_int_equal((*engine)->kind(argv), PROCESS_NONE);
	return router ? router->name : "none";
}

#define NAME_OF(...) name_of((char *[]){ __VA_ARGS__, NULL })

TEST(a_router_is_known_by_its_program_its_module_or_its_title)
{
	assert_string_equal(NAME_OF("/v/bin/python", "/v/bin/vllm-router"), "vllm-router");
	assert_string_equal(NAME_OF("vllm::router"), "vllm-router");
	assert_string_equal(NAME_OF("python3", "-m", "sglang_router.launch_router"),
			    "sglang-router");
	assert_string_equal(NAME_OF("sglang::router"), "sglang-router");
	assert_string_equal(NAME_OF("smg::router"), "smg");
	assert_string_equal(NAME_OF("python", "-u", "-m", "dynamo.frontend"), "dynamo.frontend");
	assert_string_equal(NAME_OF("/app/pd-sidecar", "--port=8000"), "llm-d-sidecar");
	assert_string_equal(NAME_OF("nginx: master process /usr/sbin/nginx -c /a/b.conf"), "nginx");
	assert_string_equal(NAME_OF("/usr/sbin/haproxy", "-W"), "haproxy");
}

TEST(a_command_that_only_mentions_a_router_is_none)
{
	assert_string_equal(name_of((char *[]){ NULL }), "none");
	assert_string_equal(NAME_OF("python3"), "none");
	assert_string_equal(NAME_OF("less", "/etc/nginx"), "none");
	assert_string_equal(NAME_OF("python3", "-m", "pip", "install", "litellm"), "none");
	assert_string_equal(NAME_OF("python3", "/opt/litellm/client.py"), "none");
	assert_string_equal(NAME_OF("nginx-prometheus-exporter"), "none");
}
