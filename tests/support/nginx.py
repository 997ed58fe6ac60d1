"""Debian's nginx as a reverse proxy in front of a test's servers."""

import ssl
import subprocess
import tempfile
from pathlib import Path

from support.server import ROOT, Server, free_port

UNPACKED = ROOT / ".tools/nginx/usr/sbin/nginx"
PROGRAM = UNPACKED if UNPACKED.exists() else Path("/usr/sbin/nginx")
CONFIG = """
daemon off;
{processes}
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {servers}
}}
"""
SERVER = "server {{ listen 127.0.0.1:{}; location / {{ proxy_pass http://{}; {} }} }}\n"
STREAMING = "proxy_http_version 1.1; proxy_buffering off;"
BUFFERING = "proxy_http_version 1.0; proxy_buffering on;"
BUFFERING += " proxy_buffer_size 16k; proxy_buffers 4 16k;"


class Proxy(Server):
    certificate = None

    def connect(self):
        sock = super().connect()
        if not self.certificate:
            return sock
        context = ssl.create_default_context(cafile=self.certificate)
        return context.wrap_socket(sock, server_hostname="127.0.0.1")


def write_certificate(folder):
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=127.0.0.1"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


def servers_for(listen, upstream, buffering, directives=""):
    """listen is a port and its options. directives apply to the calls to the upstream."""
    if not buffering:
        return SERVER.format(listen, upstream, f"{STREAMING} {directives}")
    # nginx passes on each chunk of a chunked reply at once, even when it buffers. It waits for a
    # full buffer only if the reply has no chunks, and the inner hop takes them off.
    inner = free_port()
    outer = SERVER.format(listen, f"127.0.0.1:{inner}", BUFFERING)
    return outer + servers_for(inner, upstream, False, directives)


def command(folder, servers, workers=0):
    """Writes the config. With no workers, nginx is one process."""
    processes = f"user root; worker_processes {workers};" if workers else "master_process off;"
    (folder / "nginx.conf").write_text(CONFIG.format(processes=processes, servers=servers))
    return [PROGRAM, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]


def proxy(folder, upstream_port, buffering=False, tls=False, client_certificate=None):
    # The upstream's log may be in the same folder.
    folder, port = Path(tempfile.mkdtemp(prefix="nginx", dir=folder)), free_port()
    certificate = write_certificate(folder) if tls else None
    secure = " ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem" if tls else ""
    if client_certificate:
        secure += f"; ssl_client_certificate {client_certificate}; ssl_verify_client optional"
        # The test's own GET needs none.
        secure += '; set $asked $request_method$ssl_client_verify; if ($asked = "POSTNONE")'
        secure += " { return 403; } ssl_verify_depth 1"
    servers = servers_for(f"{port}{secure}", f"127.0.0.1:{upstream_port}", buffering)
    running = Proxy(command(folder, servers), port, folder)
    running.certificate = certificate
    return running
