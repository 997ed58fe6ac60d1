"""Real routers in front of real vLLMs, all in a network namespace that has only loopback.

    with routers.network() as net, routers.replicas(net, folder) as replicas:
        with routers.envoy(net, folder, [each.port for each in replicas], delay_ms=50) as router:
            traced = routers.trace_load(net, folder, router, replicas)

scripts/install-router.sh installs the routers. Each one's function takes the upstream ports, and:

    policy     ROUND_ROBIN, or ALL_TO_ONE, for which the router is told only of the first replica
    retries    how many more attempts a request gets after a replica has failed it

No router stops calling a replica that fails, so every request that meets one is retried.
"""

import contextlib
import dataclasses
import json
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from support import client, ttft, vllm
from support import nginx as debian_nginx
from support.fleet import within
from support.server import (
    ENGINE_PLUGIN,
    FAKES,
    OWN_NETWORK,
    ROOT,
    TESTS,
    Server,
    free_port,
    read_jsonl,
)
from support.vllm import program

ROUND_ROBIN, ALL_TO_ONE = "round robin", "all to one"
# LiteLLM does not start without a strong key. The other routers ignore it.
API_KEY = f"sk-{secrets.token_hex(32)}"
# By default, a server closes an idle connection after 5 s, and a request sent just then fails.
KEEP_ALIVE_S = 600
NO_USAGE_REPORTS = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}


@contextlib.contextmanager
def network():
    """Makes the namespace, and gives the prefix that runs a command in it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*OWN_NETWORK, "sh", "-c", "echo; read -r _"], **pipes) as holder:
        assert holder.stdout.readline(), "cannot make a network namespace"
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


@contextlib.contextmanager
def together(servers):
    """Waits for servers that are starting side by side, and stops them all at the end."""
    with contextlib.ExitStack() as stack:
        for each in servers:
            stack.callback(each.stop)
        yield [each.__enter__() for each in servers]


def replicas(net, folder, *flags, count=2):
    """Real vLLMs with the sleeping worker. They start slowly, so share them in a fixture."""
    options = {"own_network": net, "env": {"VLLM_HTTP_TIMEOUT_KEEP_ALIVE": str(KEEP_ALIVE_S)}}
    return together(
        [vllm.with_sleeping_worker("vllm", within(folder), *flags, **options) for _ in range(count)]
    )


def failing_replica(net, folder, twin_port, delay_ms=0):
    """It passes a router's checks as its twin does, but answers each request with a late 503."""
    port = free_port()
    command = [sys.executable, FAKES / "failing_replica.py", port, twin_port, delay_ms]
    return Server(command, port, within(folder), own_network=net)


class Router(Server):
    """It counts as started once a chat has come back through it."""

    def __init__(self, net, folder, command, port, env=None):
        super().__init__(command, port, folder, {**NO_USAGE_REPORTS, **(env or {})}, net)

    def ask(self, request):
        with self.connect() as sock:
            sock.sendall(request)
            return client.read_reply(sock)

    def is_ready(self):
        headers = {"Authorization": f"Bearer {API_KEY}"}
        return self.ask(client.chat_request(20, headers, stream=False, max_tokens=1)).status == 200

    def healthy(self):
        assert self.process.poll() is None, self.log.read_text()[-6000:]
        try:
            return self.is_ready()
        except OSError:
            return False


def chosen(upstreams, policy):
    return {ROUND_ROBIN: upstreams, ALL_TO_ONE: upstreams[:1]}[policy]


def rust_router_flags(port, urls, retries):
    """vllm-router and smg descend from one program, and still share these."""
    flags = ["--host", "127.0.0.1", "--port", port, "--worker-urls", *urls]
    flags += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    flags += ["--policy", "round_robin", "--worker-startup-check-interval", 1]
    flags += ["--log-level", "error", "--disable-circuit-breaker"]
    if not retries:
        return [*flags, "--disable-retries"]
    # Their count includes the first attempt.
    return [*flags, "--retry-max-retries", retries + 1, "--retry-jitter-factor", 0]


def vllm_router(net, folder, upstreams, policy=ROUND_ROBIN, retries=0, flags=()):
    """flags come last, so they can replace the others, as in ["--policy", "cache_aware"]."""
    port, urls = free_port(), [f"http://127.0.0.1:{each}" for each in chosen(upstreams, policy)]
    command = [program("vllm-router", "vllm-router"), *rust_router_flags(port, urls, retries)]
    return Router(net, within(folder), [*command, *flags], port)


class Smg(Router):
    """It adds its workers in the background, and serves as soon as it has one."""

    worker_count = 0

    def is_ready(self):
        raw = self.ask(b"GET /workers HTTP/1.1\r\nHost: test\r\n\r\n").raw
        return raw.count(b'"is_healthy":true') == self.worker_count and super().is_ready()


def smg(net, folder, upstreams, policy=ROUND_ROBIN, retries=0, flags=(), scheme="http"):
    """With the scheme "grpc", smg tokenises: give it ["--model-path", FOLDER] in flags."""
    port, urls = free_port(), [f"{scheme}://127.0.0.1:{each}" for each in chosen(upstreams, policy)]
    command = [program("smg", "smg"), "launch", *rust_router_flags(port, urls, retries), *flags]
    running = Smg(net, within(folder), command, port)
    running.worker_count = len(urls)
    return running


LITELLM_HOOK = """
import asyncio
from litellm.integrations.custom_logger import CustomLogger

class Delay(CustomLogger):
    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type):
        await asyncio.sleep({delay_ms} / 1000)
        return data

delay = Delay()
"""
# Without these, LiteLLM tries to download each of them.
LITELLM_LOCAL = [
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "MODEL_COST_MAP",
    "POLICY_TEMPLATES",
]


def litellm(net, folder, upstreams, policy=ROUND_ROBIN, retries=0, delay_ms=0):
    """LiteLLM has no round robin, so it picks a replica at random, for a retry too."""
    folder, port = within(folder), free_port()

    def deployment(upstream):
        base = f"http://127.0.0.1:{upstream}/v1"
        parameters = {"model": "openai/tiny", "api_base": base, "api_key": "none", "max_retries": 0}
        return {"model_name": "tiny", "litellm_params": parameters}

    config = {
        "model_list": [deployment(each) for each in chosen(upstreams, policy)],
        "router_settings": {"num_retries": retries, "disable_cooldowns": True},
        "litellm_settings": {"telemetry": False, "callbacks": ["hook.delay"] if delay_ms else []},
    }
    (folder / "hook.py").write_text(LITELLM_HOOK.format(delay_ms=delay_ms))
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [program("litellm", "litellm"), "--config", folder / "config.yaml"]
    command += ["--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    command += ["--keepalive_timeout", KEEP_ALIVE_S]
    env = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL}
    return Router(net, folder, command, port, {**env, "LITELLM_MASTER_KEY": API_KEY})


def envoy_extension(name, message, **members):
    type_ = f"type.googleapis.com/envoy.extensions.{message}"
    return {"name": name, "typed_config": {"@type": type_, **members}}


def envoy_address(port):
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def envoy_config(port, upstreams, retries, delay_ms):
    route = {"cluster": "replicas", "timeout": "0s"}
    if retries:
        another = "retry.host.previous_hosts.v3.PreviousHostsPredicate"
        route["retry_policy"] = {
            "retry_on": "5xx",
            "num_retries": retries,
            "retry_host_predicate": [envoy_extension("another", another)],
            "host_selection_retry_max_attempts": 5,
        }
    filters = [envoy_extension("router", "filters.http.router.v3.Router")]
    if delay_ms:
        delay = {"fixed_delay": f"{delay_ms / 1000}s", "percentage": {"numerator": 100}}
        filters.insert(0, envoy_extension("fault", "filters.http.fault.v3.HTTPFault", delay=delay))
    host = {"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": route}]}
    manager = envoy_extension(
        "http",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="http",
        route_config={"virtual_hosts": [host]},
        http_filters=filters,
    )
    endpoints = [{"endpoint": {"address": envoy_address(each)}} for each in upstreams]
    cluster = {
        "name": "replicas",
        "load_assignment": {"cluster_name": "replicas", "endpoints": [{"lb_endpoints": endpoints}]},
        # By default, only three requests at a time may be retried.
        "circuit_breakers": {"thresholds": [{"max_retries": 1024}]},
    }
    listener = {"address": envoy_address(port), "filter_chains": [{"filters": [manager]}]}
    return {"static_resources": {"listeners": [listener], "clusters": [cluster]}}


def envoy(net, folder, upstreams, policy=ROUND_ROBIN, retries=0, delay_ms=0):
    """Each of its two threads takes its own turns over the replicas."""
    folder, port = within(folder), free_port()
    config = envoy_config(port, chosen(upstreams, policy), retries, delay_ms)
    (folder / "envoy.json").write_text(json.dumps(config))
    command = [program("envoy", "envoy"), "-c", folder / "envoy.json", "--concurrency", 2]
    return Router(net, folder, [*command, "--disable-hot-restart", "--log-level", "warn"], port)


def nginx(net, folder, upstreams, policy=ROUND_ROBIN, retries=0, buffering=False):
    """It has two workers. To buffer a reply, it passes the request through itself once more."""
    folder, port = within(folder), free_port()
    pool = "".join(f"server 127.0.0.1:{each} max_fails=0; " for each in chosen(upstreams, policy))
    servers = f"upstream replicas {{ zone replicas 64k; {pool}keepalive 32; }}\n"
    directives = 'proxy_set_header Connection ""; proxy_next_upstream_tries '
    directives += f"{retries + 1}; proxy_next_upstream error http_503 non_idempotent;"
    servers += debian_nginx.servers_for(port, "replicas", buffering, directives)
    return Router(net, folder, debian_nginx.command(folder, servers, workers=2), port)


DYNAMO_VLLM = "vllm-0.31.0"  # the release that Dynamo pins; it cannot import a much later one


def dynamo_environment(folder):
    """Dynamo's processes find each other through files in the folder."""
    hosts = ["SYSTEM", "TCP_RPC", "TCP_RESPONSE_STREAM", "EVENT_PLANE"]
    return {
        **vllm.ENVIRONMENT,
        **NO_USAGE_REPORTS,
        **{f"DYN_{name}_HOST": "127.0.0.1" for name in hosts},
        "PYTHONPATH": f"{ENGINE_PLUGIN}:{ROOT}/.engines/dynamo/packages",
        "DYN_DISCOVERY_BACKEND": "file",
        "DYN_FILE_KV": str(folder / "discovery"),
        "DYN_EVENT_PLANE": "zmq",
    }


def dynamo_workers(net, folder, count=2):
    """Real vLLMs with the sleeping worker, inside dynamo.vllm. They take no requests over HTTP."""
    model = vllm.write_model(folder / "model")
    command = [program(DYNAMO_VLLM, "python"), "-m", "dynamo.vllm", "--model", model]
    command += ["--served-model-name", "tiny", "--enforce-eager"]
    command += ["--max-num-batched-tokens", 512, "--max-num-seqs", 16]

    def worker():
        health_port = free_port()
        env = {**dynamo_environment(folder), "DYN_SYSTEM_PORT": str(health_port)}
        return Server(command, health_port, within(folder), env, net)

    return together([worker() for _ in range(count)])


def dynamo(net, folder, workers):
    port = free_port()
    command = [
        program(DYNAMO_VLLM, "python"),
        "-m",
        "dynamo.frontend",
        "--router-mode",
        "round-robin",
    ]
    command += ["--http-host", "127.0.0.1", "--http-port", port]
    return Router(net, within(folder), command, port, dynamo_environment(folder))


# The routers that take any HTTP replicas, by their install names.
OVER_HTTP = {
    "vllm-router": vllm_router,
    "smg": smg,
    "litellm": litellm,
    "envoy": envoy,
    "nginx": nginx,
}


def client_command(net, port, results, *flags):
    """flags are those of openai_client.py. It needs the install of vllm-router."""
    # With -P, the files beside the script cannot hide the packages that openai imports.
    script = [program("vllm-router", "python"), "-P", TESTS / "support/openai_client.py"]
    return [*net, "env", f"OPENAI_API_KEY={API_KEY}", *map(str, [*script, port, results, *flags])]


@contextlib.contextmanager
def waiting_client(net, port, results, *flags):
    """Gives the client's process, which starts its load at a line on its standard input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(client_command(net, port, results, "--wait", *flags), **pipes) as load:
        try:
            assert load.stdout.readline() == b"ready\n"
            yield load
        finally:
            load.kill()


@dataclasses.dataclass
class Traced:
    """The captures of one load, and what the client measured: "id", "ttft_ms" and "error"."""

    client: Path
    router: Path
    replicas: list[Path]
    results: list[dict]

    @property
    def captures(self):
        return [self.client, self.router, *self.replicas]


def trace_load(net, folder, router, replicas, requests=200, in_flight=32, flags=(), options=()):
    """Leaves client.ttft, router.ttft, r1.ttft, r2.ttft and results.jsonl in the folder.

    A round of requests comes first, so that the traces begin on connections that are already open.
    flags go to the client, and options to each ttft.
    """
    results = folder / "results.jsonl"
    flags = ["--requests", requests, "--in-flight", in_flight, "--warm-up", in_flight, *flags]
    with waiting_client(net, router.port, results, *flags) as load, contextlib.ExitStack() as stack:
        pids = {f"r{number}": each.pid for number, each in enumerate(replicas, 1)}
        pids = {"client": load.pid, "router": router.pid, **pids}
        traces = {}
        for name, pid in pids.items():
            traces[name] = ttft.Trace(folder, *options, pid)
            stack.push(traces[name])
        for trace in traces.values():
            trace.__enter__()
        load.communicate(b"\n", timeout=300)
        assert load.returncode == 0
    captures = [shutil.move(each.capture, folder / f"{name}.ttft") for name, each in traces.items()]
    return Traced(captures[0], captures[1], captures[2:], read_jsonl(results))
