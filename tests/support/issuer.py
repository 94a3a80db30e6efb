"""A simulated OAuth issuer on loopback: discovery, a JWKS, and really signed tokens."""

import json
import threading
import time
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

AUDIENCE = "devicegate"


@cache
def private_key(name, algorithm="RS256"):
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    return ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else rsa.generate_private_key(65537, 2048)


class Issuer(ThreadingHTTPServer):
    def __init__(self, path):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.name = self.origin + path
        self.jwks_uri = self.origin + "/keys"
        self.discovery_path = path.rstrip("/") + "/.well-known/openid-configuration"
        self.fetches = 0
        self.down = False
        self.publish("first")

    def publish(self, kid, algorithm="RS256"):
        """Replace the signing key."""
        self.kid, self.algorithm = kid, algorithm
        jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(private_key(kid, algorithm).public_key(), as_dict=True)
        self.jwks = {"keys": [jwk | {"kid": kid, "use": "sig"}]}

    def setting(self, **more):
        return {"issuer": self.name, "audience": AUDIENCE} | more

    def claims(self, **more):
        """A claim given as None is left out."""
        claims = {"iss": self.name, "aud": AUDIENCE, "sub": "ada", "exp": int(time.time()) + 600} | more
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, kid=None, signed_by=None, **claims):
        key = private_key(signed_by or self.kid, self.algorithm)
        return jwt.encode(self.claims(**claims), key, self.algorithm, {"kid": kid or self.kid})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.fetches += self.path == "/keys"
        pages = {issuer.discovery_path: {"issuer": issuer.name, "jwks_uri": issuer.jwks_uri}, "/keys": issuer.jwks}
        if issuer.down or self.path not in pages:
            return self.send_error(503 if issuer.down else 404)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(pages[self.path]).encode())
        return None

    def log_message(self, *_):
        pass


@contextmanager
def local_issuer(path=""):
    with Issuer(path) as issuer:
        threading.Thread(target=issuer.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield issuer
        finally:
            issuer.shutdown()
