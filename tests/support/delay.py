"""Two network namespaces, joined by a wire with a delay. It needs root, but not netem."""

import contextlib
import dataclasses
import os
import subprocess

from support.server import wait_for

SERVER_ADDRESS, CLIENT_ADDRESS = "192.0.2.1", "192.0.2.2"


@dataclasses.dataclass(frozen=True)
class Link:
    """The command prefixes for the two ends. Each execs its command, so the pid stays the same."""

    server_prefix: list
    client_prefix: list
    server_address: str = SERVER_ADDRESS


@contextlib.contextmanager
def child(command, **options):
    with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def hardware_address(address):
    return f"02:00:00:00:00:0{address[-1]}"


@contextlib.contextmanager
def namespace(address, peer):
    """Yields the prefix that enters a new namespace.

    Being unnamed, it cannot outlive a killed test.
    """
    script = f"""
        ip link set lo up
        ip tuntap add wire mode tap
        ip link set wire address {hardware_address(address)} up
        ip address add {address}/24 dev wire
        # ARP would add a round trip to the first connection.
        ip neighbour add {peer} lladdr {hardware_address(peer)} dev wire
        echo ready
        exec cat
    """
    command = ["unshare", "--net", "sh", "-ec", script]
    with child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "cannot make a network namespace with a tap device"
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


def is_plugged(prefix):
    return b"state UP" in subprocess.check_output([*prefix, "ip", "link", "show", "wire"])


@contextlib.contextmanager
def linked_namespaces(folder, delay_ms):
    """Yields a Link that delays packets by delay_ms in each direction."""
    plug, delay = ["vde_plug", "tap://wire"], ["wirefilter", "-d", str(delay_ms)]
    log = folder / "wire.log"
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(namespace(SERVER_ADDRESS, CLIENT_ADDRESS))
        client = stack.enter_context(namespace(CLIENT_ADDRESS, SERVER_ADDRESS))
        output = stack.enter_context(log.open("w"))
        # A ring of pipes. vde's own dpipe would leave its children behind if the test were killed.
        commands, ring = [[*server, *plug], delay, [*client, *plug], delay], []
        pipes = [os.pipe() for _ in commands]
        for index, command in enumerate(commands):
            ends = {"stdin": pipes[index - 1][0], "stdout": pipes[index][1]}
            for end in ends.values():
                stack.callback(os.close, end)
            ring.append(stack.enter_context(child(command, stderr=output, **ends)))

        def is_up():
            assert all(process.poll() is None for process in ring), log.read_text()
            return is_plugged(server) and is_plugged(client)

        wait_for(is_up, "the wire")
        yield Link(server, client)
