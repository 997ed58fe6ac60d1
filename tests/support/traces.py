"""Reads a trace with Perfetto's own protobuf classes, and checks that it is well formed."""

import json
import subprocess
from dataclasses import dataclass, field

from support.server import ROOT

# This script runs in the virtual environment that has Perfetto's classes.
DECODE = """
import sys
from google.protobuf.json_format import MessageToJson
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(sys.stdin.buffer.read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "a field is not Perfetto's"
print(MessageToJson(trace, preserving_proto_field_name=True, indent=None))
"""


@dataclass
class Slice:
    name: str
    track: tuple  # the names of the track's ancestors, and then its own
    start_ns: int
    arguments: dict
    end_ns: int = 0
    children: list = field(default_factory=list)

    @property
    def ms(self):
        return (self.end_ns - self.start_ns) / 1e6


def arguments_of(event):
    arguments = {}
    for annotation in event.get("debug_annotations", []):
        name = annotation.pop("name")
        ((kind, value),) = annotation.items()
        arguments[name] = int(value) if kind == "int_value" else value
    return arguments


class Perfetto:
    def __init__(self, path):
        command = [ROOT / ".tools/checkers/bin/python", "-c", DECODE]
        decoded = subprocess.check_output(command, input=path.read_bytes())
        self.slices, self.counters = [], {}
        self.tracks, self.names, self.open, self.latest_ns = {}, {}, {}, {}
        for packet in json.loads(decoded)["packet"]:
            if track := packet.get("track_descriptor"):
                parent = self.tracks[track["parent_uuid"]] if "parent_uuid" in track else ()
                self.tracks[track["uuid"]] = (*parent, track["name"])
            for name in packet.get("interned_data", {}).get("event_names", []):
                self.names[name["iid"]] = name["name"]
            if event := packet.get("track_event"):
                self.take(event, int(packet["timestamp"]))
        assert not any(self.open.values())

    def take(self, event, time_ns):
        uuid = event["track_uuid"]
        track, stack = self.tracks[uuid], self.open.setdefault(uuid, [])
        if event["type"] == "TYPE_COUNTER":
            self.counters.setdefault(track, []).append((time_ns, event["double_counter_value"]))
            return
        # Perfetto sorts by time, which would otherwise pair an end with another slice's start.
        assert time_ns >= self.latest_ns.get(uuid, 0)
        self.latest_ns[uuid] = time_ns
        if event["type"] == "TYPE_SLICE_END":
            stack.pop().end_ns = time_ns
            return
        name = event["name"] if "name" in event else self.names[event["name_iid"]]
        opened = Slice(name, track, time_ns, arguments_of(event))
        (stack[-1].children if stack else self.slices).append(opened)
        stack.append(opened)

    def on(self, row):
        """The outermost slices of the tracks whose names have this prefix."""
        found = [each for each in self.slices if each.track[-1].startswith(row)]
        return sorted(found, key=lambda each: each.start_ns)
