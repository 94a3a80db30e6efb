"""Changes to a JSON token that changing single bytes seldom reaches."""

import re

DEEP = b"[" * 3000 + b"]" * 3000
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|-?\d[\d.]*|true|false|null|\[\]|\{\}')
_ODD = (
    *(b"null", b"true", b"0", b"-1", b"1.5", b"1e308", b"1e999", b"NaN", b"9" * 30, b"9" * 400, b"9" * 5000),
    *(b"[]", b"{}", b"[[]]", b'[{"a":null}]', b'{"a":{}}', DEEP),
    *(b'""', b'" "', b'"\\ud83d"', b'"\xff"', b'"\\u0000"', b'"1e999"', b'"[1]"', b'"\xc2\xb2"', b'"a\\r\\nb"'),
)


def mutated(data, random):
    tokens = list(_TOKEN.finditer(data))
    if tokens and random.random() < 0.8:
        token = random.choice(tokens)
        other = random.choice(_ODD) if random.random() < 0.8 else random.choice(tokens)[0]
        return data[: token.start()] + other + data[token.end() :]
    at = random.randrange(len(data) + 1)
    return data[:at] + random.randbytes(random.randrange(3)) + data[at + random.randrange(3) :]
