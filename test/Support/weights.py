"""Reads a .qfw file as docs/c-api.md describes it. Shares no code with qfuse."""

import json
import re
import struct

PIECE, MASK = 256 << 10, (1 << 64) - 1
P1, P2, P3, P4 = (
    11400714785074694791,
    14029467366897019727,
    1609587929392839161,
    9650029242287828579,
)


def rotate(x, bits):
    return (x << bits) & MASK | (x & MASK) >> (64 - bits)


def xxh64(data, seed):
    def scramble(state, word):
        return rotate(state + word * P2, 31) * P1 & MASK

    states = [seed + P1 + P2, seed + P2, seed, seed - P1]
    for stripe in struct.iter_unpack("<4Q", data):
        states = list(map(scramble, states, stripe))
    result = sum(map(rotate, states, (1, 7, 12, 18)))
    for state in states:
        result = (result ^ scramble(0, state)) * P1 + P4
    result += len(data)
    for shift, factor in ((33, P2), (29, P3), (32, 1)):
        result &= MASK
        result = (result ^ result >> shift) * factor
    return result


def sum_region(data):
    starts = range(0, len(data), PIECE)
    return sum(xxh64(data[at : at + PIECE], at // PIECE) for at in starts) & MASK


def list_members(name):
    stack = re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", name)
    if not stack:
        return [name]
    return [f"{stack[1]}{number}{stack[4]}" for number in range(int(stack[2]), int(stack[3]) + 1)]


class Weights:
    def __init__(self, stored):
        self.version, size, self.data_offset, count = struct.unpack_from("<8xQ24x3Q", stored)
        (self.end,) = struct.unpack_from("<Q", stored, 32)  # Any tables of text follow.
        self.bytes, self.data = stored, stored[self.data_offset : self.end]
        self.checksums = list(struct.unpack_from(f"<{count}Q", stored, 64))
        self.directory = stored[64 + 8 * count :][:size]
        # Each member's, in the order of the checksums.
        layers = json.loads(self.directory)["layers"]
        self.names = [name for layer in layers for name in list_members(layer["name"])]
