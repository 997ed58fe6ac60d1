#include "tests/unit/unit.h"

#include "probe/discover/container.h"

#define ID "0123456789abcdef0123456789abcdef00112233445566778899aabbccddeeff"
#define NODE "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
#define UID "5a1c2e3f-0b4d-4c6e-8f70-123456789abc"
#define STATIC_UID "00112233445566778899aabbccddeeff"
#define SLICE "kubepods-burstable-pod5a1c2e3f_0b4d_4c6e_8f70_123456789abc.slice"
#define PODS "0::/kubepods.slice/kubepods-burstable.slice/"

TEST(each_runtimes_cgroup_names_its_container_and_pod)
{
	static const char *const cases[][3] = {
		{ "4:memory:/docker/" ID "\n0::/\n", ID, "" },
		{ "0::/system.slice/docker-" ID ".scope\n", ID, "" },
		{ "0::/default/" ID, ID, "" },
		{ "0::/libpod_parent/libpod-" ID, ID, "" },
		{ "0::/machine.slice/libpod-" ID ".scope/container", ID, "" },
		{ "0::/system.slice/llm.service/libpod-payload-" ID, ID, "" },
		{ "3:cpu,cpuacct:/kubepods/burstable/pod" UID "/" ID, ID, UID },
		{ "0::/kubepods/pod" UID "/crio-" ID, ID, UID },
		{ "0::/kubepods/besteffort/pod" STATIC_UID "/" ID, ID, STATIC_UID },
		{ PODS SLICE "/cri-containerd-" ID ".scope", ID, UID },
		{ PODS SLICE "/crio-" ID ".scope/container", ID, UID },
		{ PODS SLICE "/docker-" ID ".scope", ID, UID },
		{ "2:cpu:/system.slice/containerd.service/" SLICE ":cri-containerd:" ID, ID, UID },
		{ "2:cpu:/docker/" NODE "/kubepods/pod" UID "/" ID "\n0::/docker/" NODE, ID, UID },
		{ "0::/../../" SLICE "/cri-containerd-" ID ".scope", ID, UID },
		{ "0::/../" ID, ID, "" },
		{ PODS SLICE "/crio-conmon-" ID ".scope", "", UID },
		{ "0::/machine.slice/libpod-conmon-" ID ".scope", "", "" },
		{ "0::/system.slice/run-" ID ".mount", "", "" },
		{ "0::/docker/" ID "0/pod" UID "0/podman.slice/pod", "", "" },
		{ "0::/user.slice/user-0.slice/session-1.scope", "", "" },
		{ "", "", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char *text = xstrdup(cases[i][0]);
		struct container container = container_in(text);

		assert_string_equal(container.id, cases[i][1]);
		assert_string_equal(container.pod, cases[i][2]);
		free(text);
	}
}
