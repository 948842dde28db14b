"""A slow, plain model of the native text similarity."""

import re
import struct
from functools import lru_cache

PART = 80
WORD = re.compile(rb"[a-z0-9_\x80-\xff]+(?:[-./\\][a-z0-9_\x80-\xff]+)*")
MARK = re.compile(rb"[0-9_./\\]")
BITS = 2**64


def float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def encoded(text):
    return text.encode("utf-8", "surrogatepass")


def sample(data, part):
    if len(data) <= 3 * part:
        return data
    middle = (len(data) - part) // 2
    return data[:part] + data[middle : middle + part] + data[-part:]


def bit_of(word):
    state = 0
    for start in range(0, len(word), 16):
        high, low = divmod(int.from_bytes(word[start : start + 16], "little"), BITS)
        high, low = divmod((low ^ state ^ 0xA0761D6478BD642F) * (high ^ 0xE7037ED1A0B428DB), BITS)
        state = high ^ low
    return state * 0x9E3779B97F4A7C15 % BITS >> 54


def run_length(character):
    """How many characters of its script stand in for a word, or zero if it has spaces."""
    # A sample may have cut the character, so it is not decoded strictly.
    point = (character[0] & 0xF) << 12 | (character[1] & 0x3F) << 6 | character[2] & 0x3F
    if len(character) == 4 or not 0x800 <= point < 0x2000 or chr(point) in "।॥፠፡።፣፤፥፦፧፨":
        return 2
    return 5 if 0xE00 <= point <= 0x109F or 0x1780 <= point <= 0x17FF else 0


@lru_cache(maxsize=4096)
def split(text, part=PART):
    """The sample's words in order, those of them that are literals, and those that are fields."""
    data = b"\n" + sample(encoded(text), part).lower() + b"\n" * 8
    narrow = bytearray(data)
    words, runs, literals, fields = [], [], [], []
    ends = {at: at + (4 if byte >= 0xF0 else 3) for at, byte in enumerate(data) if byte >= 0xE0}
    ends = {start: end for start, end in ends.items() if run_length(data[start:end])}
    for start, end in ends.items():
        last = end
        for _ in range(run_length(data[start:end]) - 1):
            last = ends.get(last, last)
        runs.append(data[start:last])
        narrow[start:end] = bytes(byte if byte in b"-./\\" else 0 for byte in data[start:end])
    for match in WORD.finditer(bytes(narrow)):
        words.append(match[0])
        if MARK.search(match[0]):
            literals.append(match[0])
            if data[match.start() - 1] in b"\n=/" and data[match.end()] in b"\n&":
                fields.append(match[0])
    return words + runs, literals, fields


@lru_cache(maxsize=4096)
def features(text):
    words, literals, fields = split(text)
    return {bit_of(word) for word in words}, sorted(literals), sorted(fields)


def resemblance(a, b):
    """The plain share of words in common."""
    words_a, words_b = features(a)[0], features(b)[0]
    return float32(len(words_a & words_b) / max(len(words_a | words_b), 1))


def similarity(a: str, b: str) -> float:
    """What the native code computes, rounded as it is: compare it with `float32(threshold)`."""
    return 1.0 if a == b else similarity_of_unequal(a, b)


def similarity_of_unequal(a, b):
    """Unequal values may have one text, as "" and {} do."""
    (words_a, literals_a, fields_a), (words_b, literals_b, fields_b) = features(a), features(b)
    either = len(words_a | words_b)
    if literals_a and literals_b and literals_a != literals_b:
        either += 5
    share = float32(len(words_a & words_b) / max(either, 1))
    x, y = encoded(a), encoded(b)
    same_ends = min(len(x), len(y)) > 3 * PART and x[:PART] == y[:PART] and x[-PART:] == y[-PART:]
    if same_ends or (fields_a and fields_b and fields_a != fields_b):
        return float32(share * float32(0.4))
    return share
