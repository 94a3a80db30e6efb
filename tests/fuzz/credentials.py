"""A credential, or a JWT's header and claims on two lines, which get a valid signature.

Only Refusal comes out, and nothing wrong is accepted. The store and the issuer's keys are simulated.
"""

import json
import time
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm
from jwt.utils import base64url_encode

from devicegate.refusal import Refusal
from devicegate.settings.load import parse
from devicegate_authz.decider import Decider

ISSUER = "https://id.invalid"
HEADER = {"alg": "EdDSA", "kid": "k", "typ": "JWT"}
CLAIMS = {"iss": ISSUER, "aud": "gate", "sub": "ada", "exp": 4_000_000_000, "org": {"id": "acme"}}
_KEYS = {"ak_ci_se_cret": "ci", "ak_ci_b_other": "ci_b"}
_SIGNER = Ed25519PrivateKey.from_private_bytes(bytes(32))
_SETTINGS = {
    "tenants": {"acme": {}, "other": {}},
    "auth": {
        "apiKeys": [{"id": id, "subject": id, "secret": key.removeprefix(f"ak_{id}_")} for key, id in _KEYS.items()],
        "oauth": {"issuer": ISSUER, "audience": "gate", "tenantClaim": "org.id", "tenants": ["acme"]},
    },
}


async def _nothing(*_):
    return None


decider = Decider(parse(json.dumps(_SETTINGS).encode(), {}), SimpleNamespace(get=_nothing, charge=_nothing))
decider.last_use = SimpleNamespace(note=lambda key_id: None)
for _keys in decider.issuers._keys.values():
    _keys.fetch = _nothing
    _keys._keys = [OKPAlgorithm.to_jwk(_SIGNER.public_key(), as_dict=True) | {"kid": "k"}]


def signed(header, claims):
    text = base64url_encode(header) + b"." + base64url_encode(claims)
    return (text + b"." + base64url_encode(_SIGNER.sign(text))).decode()


def lines(header, claims):
    return f"{json.dumps(HEADER | header)}\n{json.dumps(CLAIMS | claims)}".encode()


_TOKEN = signed(*lines({}, {}).split(b"\n"))
SEEDS = [text.encode() for text in (*_KEYS, "st_abc", _TOKEN)]
SEEDS += [lines({}, {}), lines({"crit": ["b64"], "b64": True}, {"aud": ["gate"], "org": {"id": ["acme"]}})]
SEEDS += [lines({}, {"nbf": 1, "iat": 1, "jti": "j", "scope": "a b", "scp": ["c"], "roles": ["qa", "operator"]})]


async def run(data):
    header, to_sign, payload = data.partition(b"\n")
    # A credential reaches AuthZ in a protobuf string, which is always valid UTF-8.
    credential = signed(header, payload) if to_sign else data.decode(errors="replace")
    try:
        who = (await decider.authenticate(credential)).identity
    except Refusal as refusal:
        assert refusal.to_proto() and refusal.code == "unauthenticated"
        return
    decider.forget(credential)
    if not to_sign:
        assert credential.rstrip("=") == _TOKEN or _KEYS.get(credential) == who.key_id
        return
    claims = json.loads(payload)
    assert json.loads(header)["alg"] == "EdDSA"
    assert claims["iss"] == ISSUER and "gate" in (claims["aud"] if type(claims["aud"]) is list else [claims["aud"]])
    assert float(claims.get("nbf", 0)) - 31 < time.time() < float(claims["exp"])
    assert who.subject == claims["sub"] != "" and who.tenant == "acme" and "operator" not in who.roles
