"""oidc-provider-mock, set to issue JWT access tokens. Its own are opaque, and the gateway takes only JWTs."""

import os
import threading
import time
from contextlib import contextmanager
from unittest import mock

import flask
import jwt
import oidc_provider_mock
from werkzeug.serving import make_server

from tests.support.programs import free_port


def _access_token(client, grant_type, user, scope, **_):
    """Signed with the provider's key, for the resource and the scopes that the client asked for."""
    key = flask.g.oidc_provider_mock_storage.jwk
    claims = {
        "iss": flask.request.host_url.rstrip("/"),
        "sub": user.sub,
        "aud": flask.request.form["resource"],
        "scope": scope,
        "exp": int(time.time()) + 600,
    }
    return jwt.encode(claims, key.as_pem(True), "RS256", {"kid": key.kid or key.thumbprint()})


@contextmanager
def openid_provider():
    app = flask.Flask("oidc_provider_mock")
    app.config["OAUTH2_ACCESS_TOKEN_GENERATOR"] = _access_token
    oidc_provider_mock.init_app(app, require_client_registration=True)
    server = make_server("127.0.0.1", free_port(), app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        with mock.patch.dict(os.environ, AUTHLIB_INSECURE_TRANSPORT="1"):
            yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()
