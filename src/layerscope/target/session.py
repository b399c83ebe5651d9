"""The target's side of the protocol with one host. No I/O: commands come in, and packets go to an outbox."""

from __future__ import annotations

import os
import sys
from enum import Enum, auto
from time import monotonic

from layerscope import __version__
from layerscope.machine import this_machine
from layerscope.target.counters import CounterSampler
from layerscope.target.encoding import TimelineEncoder
from layerscope.target.outbox import SendQueue
from layerscope.target.template import ORDER, encode_packets
from layerscope.target.threads import log
from layerscope.wire.conventions import MARKER, escape
from layerscope.wire.counter_directory import CounterDirectory
from layerscope.wire.counters import PeriodicSelection, PerJobSelection
from layerscope.wire.handlers import CommandRegistry
from layerscope.wire.metadata import StreamMetadata
from layerscope.wire.packets import Header, Packet, PacketReader
from layerscope.wire.timeline_directory import TimelineDirectory

# Timeline and counter packets keep to Arm NN's 4 KiB, but a long name or a large directory cannot.
LARGEST_PACKET = 1 << 20
_SELECTION_WAIT = 0.25


class ConnectionState(Enum):
    UNINITIALISED = auto()
    NOT_CONNECTED = auto()
    WAITING_FOR_ACK = auto()
    ACTIVE = auto()


class HostSession:
    """One stream, from its metadata on."""

    def __init__(
        self,
        outbox: SendQueue,
        encoder: TimelineEncoder,
        sampler: CounterSampler,
        timeline: bool,
        commands: CommandRegistry | None,
    ) -> None:
        self.state = ConnectionState.WAITING_FOR_ACK
        self.wants_timeline = timeline
        self.per_job = PerJobSelection()
        self.encoder = encoder
        self._selection_due = 0.0
        self._outbox, self._sampler = outbox, sampler
        self._timeline_is_on = False
        self._directory = CounterDirectory()
        self._reader = PacketReader(ORDER)
        self._warned: set[int] = set()
        self._commands = CommandRegistry()
        for header, handler in {
            Header.REQUEST_COUNTER_DIRECTORY: self._send_directories,
            Header.PERIODIC_COUNTER_SELECTION: self._select,
            Header.PER_JOB_COUNTER_SELECTION: self._select_per_job,
            Header.ACTIVATE_TIMELINE: self._note_timeline_command,
            Header.DEACTIVATE_TIMELINE: self._note_timeline_command,
            Header.CONNECTION_ACKNOWLEDGED: self._acknowledged,
        }.items():
            self._commands.register(header, handler)
        if commands:
            self._commands.update(commands)
        # The metadata tells the host to use these versions.
        self._commands.versions = dict(self._commands.packet_versions())

    @property
    def awaits_host(self) -> bool:
        return self.state is not ConnectionState.ACTIVE or monotonic() < self._selection_due

    def send_metadata(self) -> None:
        program = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0][:1] not in ("", "-") else "python"
        machine = this_machine() if hasattr(os, "uname") else ""
        metadata = StreamMetadata(os.getpid(), escape(program), MARKER, machine, f"layerscope {__version__}")
        versions = {**dict(metadata.packet_versions), **self._commands.versions}
        metadata = metadata._replace(largest_packet=LARGEST_PACKET, packet_versions=tuple(versions.items()))
        self._outbox.add(encode_packets([metadata]))

    def receive(self, data: bytes) -> None:
        """Raises `DecodeError` if the host's bytes cannot be cut into packets."""
        for packet in self._reader.feed(data):
            self.handle_command(packet)

    def handle_command(self, packet: Packet) -> None:
        try:
            if self.state is not ConnectionState.ACTIVE and packet.kind != Header.CONNECTION_ACKNOWLEDGED:
                self._warn_once(packet, "it came before the acknowledgement")
            elif not self._commands.dispatch(packet):
                self._warn_once(packet, "it has no handler")
        except Exception as error:
            self._warn_once(packet, repr(error))

    def switch_timeline(self) -> None:
        """Acts on a group of commands as one, so that a host that starts with the timeline off gets none."""
        if self.state is not ConnectionState.ACTIVE:
            return
        if self.wants_timeline and not self._timeline_is_on:
            self._outbox.add(self.encoder.begin())
        self._timeline_is_on = self.wants_timeline

    def announce(self, directory: CounterDirectory) -> None:
        """Sends the directory if the host's is out of date."""
        is_new, self._directory = directory is not self._directory, directory
        if is_new and self.state is ConnectionState.ACTIVE:
            self._send_directory()

    def _send_directory(self) -> None:
        self._outbox.add(encode_packets([self._directory]))
        if self._directory.categories:
            self._selection_due = monotonic() + _SELECTION_WAIT

    def _acknowledged(self, _: Packet) -> None:
        # A host may acknowledge each copy of the metadata.
        if self.state is ConnectionState.WAITING_FOR_ACK:
            self.state = ConnectionState.ACTIVE
            self._send_directory()

    def _send_directories(self, _: Packet) -> None:
        self._outbox.add(encode_packets([self._directory, TimelineDirectory()]))

    def _select(self, packet: Packet) -> None:
        self._selection_due = 0.0
        self._outbox.add(encode_packets([self._sampler.select(PeriodicSelection.from_packet(packet))]))

    def _select_per_job(self, packet: Packet) -> None:
        wanted = PerJobSelection.from_packet(packet)
        self.per_job = wanted._replace(uids=self._sampler.known(wanted.uids))
        self._outbox.add(encode_packets([self.per_job]))

    def _note_timeline_command(self, packet: Packet) -> None:
        self.wants_timeline = packet.kind == Header.ACTIVATE_TIMELINE
        # gator drops all packets until it activates the timeline, so each activation must describe it again.
        self._timeline_is_on = False

    def _warn_once(self, packet: Packet, cause: str) -> None:
        if packet.kind not in self._warned:
            self._warned.add(packet.kind)
            log.warning("layerscope ignored the host's %s: %s", packet.name, cause)
