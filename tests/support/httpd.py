"""A request traced with only ttft and BusyBox, for systems that have nothing else."""

import json
import re

TRACE_A_REQUEST = r"""
mkdir -p /www/cgi-bin
cat >/www/cgi-bin/generate <<'END'
#!/bin/sh
printf 'Content-Type: text/event-stream\r\n\r\ndata: {"text":""}\n\n'
sleep 1
printf 'data: {"text":"a"}\n\n'
END
chmod +x /www/cgi-bin/generate
busybox httpd -f -p 127.0.0.1:80 -h /www & server=$!
until busybox netstat -ltn | grep -q :80; do sleep 0.1; done
: >/log
(ttft attach $server --format json --count 1 --duration 60s $OPTIONS >/results ||
    echo "EXIT $?" >&2) 2>>/log & tracer=$!
until grep -Eq '^(ttft: tracing|EXIT)' /log; do sleep 0.2; done
busybox wget -q -O /dev/null --post-data '{"stream":true}' http://127.0.0.1/cgi-bin/generate
wait $tracer; kill $server
cat /log; echo "RESULTS $(tr -d '\n' </results)"
"""


def check_the_request(printed):
    """Checks the output of TRACE_A_REQUEST, and returns the trace's results."""
    assert "RESULTS {" in printed, printed[-5000:]
    results = json.loads(re.search(r"RESULTS (.*)", printed)[1])
    (record,) = results["requests"]
    assert record["outcome"] == "ok"
    assert record["ttft_ms"] - record["first_byte_ms"] > 500
    assert None not in (record["socket_wait_ms"], record["rtt_ms"], record["transmit_ms"])
    return results
