"""Checks the ICRC of every RoCEv2 packet in a capture, and prints a tally by source address as JSON.

scapy computes it for IPv4. It cannot for IPv6, so zlib does; rxe's packets vouch for that code.
"""
import collections
import json
import struct
import sys
import zlib

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.utils import PcapReader

ROCE_PORT = 4791


def ipv6_icrc(packet):
    masked = bytearray(packet[:-4])
    masked[0] |= 0x0F  # traffic class and flow label
    for offset in (1, 2, 3, 7, 46, 47, 52):  # the same, hop limit, UDP checksum, the BTH's FECN byte
        masked[offset] = 0xFF
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))


tallies = collections.defaultdict(collections.Counter)
for frame in PcapReader(sys.argv[1]):
    ip = frame.getlayer(IP) or frame.getlayer(IPv6)
    if ip is None or not isinstance(ip.payload, UDP) or ip.payload.dport != ROCE_PORT:
        continue
    if ip.version == 4:
        right = ip[BTH].compute_icrc(b"") == ip.original[: ip.len][-4:]
        tallies[ip.src]["NonzeroIDs"] += ip.id != 0
    else:
        packet = ip.original[: 40 + ip.plen]
        right = ipv6_icrc(packet) == packet[-4:]
    tallies[ip.src]["Right" if right else "Wrong"] += 1
json.dump(tallies, sys.stdout)
