"""Results and events as CCSDS space packets. docs/packets.md gives the layout."""

import binascii
import itertools
import socket
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from spacepackets.ccsds.spacepacket import PacketType, SpacePacketHeader

from orbitrt.errors import OrbitrtError
from orbitrt.runtime.detections import Detections
from orbitrt.service.memory import Shot
from orbitrt.service.messages import Answer
from orbitrt.service.records import Event, Result
from orbitrt.service.telemetry import Telemetry

FORMAT = 1
_RESULT, _EVENT = 0, 1
_PRIMARY_BYTES, _CRC_BYTES, _COUNTS = 6, 2, 1 << 14
_SECONDARY = struct.Struct(">QBB4s")  # time in microseconds, format, kind, run
# id, frame, age in ms, flags, the bundle, the input's height and width, first box, all boxes
_RESULT_HEAD = struct.Struct(">QQfB6sHHHH")
_EVENT_HEAD = struct.Struct(">QQ")
_BOX = np.dtype([("xyxy", ">f4", 4), ("score", ">u2"), ("class", ">u2")])
# Small enough that no packet is split on Ethernet.
_BOXES_A_PACKET, _MOST_TEXT_BYTES, _MOST_BOXES = 64, 1280, 0xFFFF
_FLAGS = ("overflow", "late", "on_gpu", "second_of_pair")


class Packer:
    def __init__(self, apid: int) -> None:
        self._apid, self._counts = apid, itertools.count()

    def _packet(self, seconds: float, kind: int, run: str, body: bytes) -> bytes:
        data = (
            _SECONDARY.pack(max(round(seconds * 1e6), 0), FORMAT, kind, bytes.fromhex(run)) + body
        )
        header = SpacePacketHeader(
            packet_type=PacketType.TM,
            apid=self._apid,
            seq_count=next(self._counts) % _COUNTS,
            data_len=len(data) + _CRC_BYTES - 1,
            sec_header_flag=True,
        )
        packet = bytes(header.pack()) + data
        return packet + binascii.crc_hqx(packet, 0xFFFF).to_bytes(_CRC_BYTES, "big")

    def result(self, result: Result, found: Detections, *, on_gpu: bool) -> Iterator[bytes]:
        """One packet for each 64 boxes. Each stands alone, so a lost one costs only its own."""
        boxes = np.empty(len(found), _BOX)
        boxes["xyxy"], boxes["class"] = found.xyxy, found.classes
        boxes["score"] = np.round(found.scores * 0xFFFF)
        is_second = result.pair is not None and result.pair != result.id
        states = result.overflow or len(boxes) > _MOST_BOXES, result.late, on_gpu, is_second
        flags, boxes = sum(state << bit for bit, state in enumerate(states)), boxes[:_MOST_BOXES]
        bundle, variant, _ = result.engine.split("/")
        size = [int(side) for side in variant.rpartition("-")[2].split("x")]
        for first in range(0, max(len(boxes), 1), _BOXES_A_PACKET):
            head = _RESULT_HEAD.pack(
                *(result.id, result.frame, result.age_ms, flags, bytes.fromhex(bundle)),
                *(*size, first, len(boxes)),
            )
            body = head + boxes[first : first + _BOXES_A_PACKET].tobytes()
            yield self._packet(result.captured, _RESULT, result.run, body)

    def event(self, event: Event) -> bytes:
        text = f"{event.event}: {event.detail}".encode()[:_MOST_TEXT_BYTES]
        head = _EVENT_HEAD.pack(event.first or 0, event.last or 0)
        return self._packet(event.time, _EVENT, event.run, head + text)


def _decode_result(body: bytes) -> dict[str, Any]:
    number, frame, age_ms, flags, bundle, height, width, first, total = _RESULT_HEAD.unpack_from(
        body
    )
    boxes = np.frombuffer(body, _BOX, offset=_RESULT_HEAD.size)
    corners = boxes["xyxy"].astype(float).round(2).tolist()
    scores = (boxes["score"] / 0xFFFF).round(4).tolist()
    return {
        "id": number,
        "frame": frame,
        "age_ms": round(age_ms, 3),
        "bundle": bundle.hex(),
        "input": [height, width],
        **{name: True for bit, name in enumerate(_FLAGS) if flags >> bit & 1},
        "first_box": first,
        "boxes": total,
        "detections": [
            {"xyxy": box, "score": score, "class": index}
            for box, score, index in zip(corners, scores, boxes["class"].tolist(), strict=True)
        ],
    }


def _decode_event(body: bytes) -> dict[str, Any]:
    first, last = _EVENT_HEAD.unpack_from(body)
    event, _, detail = body[_EVENT_HEAD.size :].decode(errors="ignore").partition(": ")
    return {"event": event, "detail": detail} | ({"first": first, "last": last} if last else {})


def decode(packet: bytes) -> dict[str, Any]:
    """One packet, with the log's keys where it has the same thing."""
    try:
        header = SpacePacketHeader.unpack(packet)
        if header.packet_len != len(packet) or binascii.crc_hqx(packet, 0xFFFF):
            raise ValueError("its length or its CRC is wrong")
        microseconds, version, kind, run = _SECONDARY.unpack_from(packet, _PRIMARY_BYTES)
        if version != FORMAT or kind not in (_RESULT, _EVENT):
            raise OrbitrtError("the packet is not orbitrt's, or is from a newer one: upgrade")
        body = packet[_PRIMARY_BYTES + _SECONDARY.size : -_CRC_BYTES]
        record = _decode_event(body) if kind == _EVENT else _decode_result(body)
    except (ValueError, struct.error) as error:
        raise OrbitrtError(f"the packet is damaged: {error}") from error
    record |= {"run": run.hex(), "time" if kind == _EVENT else "captured": microseconds / 1e6}
    return record | {"apid": header.apid, "count": header.seq_count}


def read_packets(file: BinaryIO) -> Iterator[dict[str, Any]]:
    """Packets stored end to end. One that cannot be read becomes an event."""
    while header := file.read(_PRIMARY_BYTES):
        try:
            yield decode(header + file.read(int.from_bytes(header[4:], "big") + 1))
        except OrbitrtError as error:
            yield {"event": "damaged", "detail": str(error)}


class Downlink:
    def __init__(self, address: str, apid: int, telemetry: Telemetry) -> None:
        host, _, port = address.rpartition(":")
        try:
            family, _, _, _, destination = socket.getaddrinfo(
                host.strip("[]"), int(port), type=socket.SOCK_DGRAM
            )[0]
        except (OSError, UnicodeError) as error:
            raise OrbitrtError(f"outputs.udp is {address!r}: {error}") from error
        if not 0 < int(port) < 1 << 16:
            raise OrbitrtError(f"outputs.udp is {address!r}: give a port from 1 to 65535")
        self.socket = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._address = destination
        self._packer, self._telemetry = Packer(apid), telemetry
        telemetry.to_results.append(self._send_result)
        telemetry.to_events.append(lambda event: self._send(self._packer.event(event)))

    def _send_result(self, result: Result, _: Shot, answer: Answer) -> None:
        for packet in self._packer.result(result, answer.found, on_gpu=answer.on_gpu):
            self._send(packet)

    def _send(self, packet: bytes) -> None:
        try:
            self.socket.sendto(packet, self._address)
        except OSError:
            self._telemetry.drop("udp")
