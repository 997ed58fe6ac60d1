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


def command(folder, port, *flags, config=None):
    if config:
        (folder / "options.yml").write_text(config)
        flags = [*flags, "--extra_llm_api_options", folder / "options.yml"]
    return [sys.executable, TESTS / "fakes/trtllm/trtllm-serve", "tiny", "--port", port, *flags]


def environment(**settings):
    return ENVIRONMENT | {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}


def serve(folder, *flags, config=None, own_network=True, **settings):
    """Each setting is a MOCK_ variable."""
    port = free_port()
    argv = command(folder, port, *flags, config=config)
    return Server(argv, port, folder, environment(**settings), own_network)
