"""Starts the mock TensorRT-LLM. Real mpi4py and Open MPI spawn its workers."""

import sys

from support.server import PYTHONPATH, TESTS, Server, free_port

# Open MPI listens on every address, so the server gets a network of its own.
ENVIRONMENT = {
    "PYTHONPATH": f"{TESTS / 'fakes/trtllm'}:{PYTHONPATH}",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm_rsh_agent": "false",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "MPI4PY_FUTURES_BACKOFF": "0.1",
}
LEADER = [sys.executable, "-m", "tensorrt_llm.llmapi.mgmn_leader_node"]


class Mock(Server):
    def healthy(self):
        """The launcher logs when it listens, which is after its other front ends do."""
        assert self.process.poll() is None, self.log.read_text()[-6000:]
        return any("front_ends" in entry for entry in self.truth())


def command(folder, port, *flags, config=None, front_ends=1):
    """With front_ends=None the server has its default number, which takes longer to start."""
    if config:
        (folder / "options.yml").write_text(config)
        flags = [*flags, "--extra_llm_api_options", folder / "options.yml"]
    if front_ends:
        flags = [*flags, "--num_serve_frontends", front_ends]
    return [sys.executable, TESTS / "fakes/trtllm/trtllm-serve", "tiny", "--port", port, *flags]


def environment(**settings):
    return ENVIRONMENT | {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}


def serve(folder, *flags, config=None, front_ends=1, own_network=True, **settings):
    """Each setting is a MOCK_ variable."""
    port = free_port()
    argv = command(folder, port, *flags, config=config, front_ends=front_ends)
    return Mock(argv, port, folder, environment(**settings), own_network)


def serve_in_dynamo(folder):
    port = free_port()
    argv = [sys.executable, "-m", "dynamo.trtllm", "--model", "tiny"]
    return Mock(argv, port, folder, environment() | {"DYN_TCP_RPC_PORT": str(port)}, True)


def serve_in_triton(folder):
    port = free_port()
    argv = [sys.executable, TESTS / "fakes/trtllm/tritonserver.py", port]
    return Mock(argv, port, folder, environment(), True)
