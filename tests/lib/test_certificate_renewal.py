from unittest import mock

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from devicegate.rpc.server import RpcServer
from devicegate.settings import Grpc
from tests.support.certificates import Authority
from tests.support.programs import free_port


async def test_a_renewed_certificate_is_served_and_an_unchanged_one_is_not_loaded_again(tmp_path):
    authority, port = Authority(tmp_path), free_port()
    cert, key = authority.issue("service", "old.test")
    trust = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())

    async def reach(name):
        options = [("grpc.default_authority", name), ("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.secure_channel(f"127.0.0.1:{port}", trust, options) as channel:
            return (await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())).status

    server = RpcServer(2**20)
    with mock.patch(
        "grpc.ssl_server_certificate_configuration", wraps=grpc.ssl_server_certificate_configuration
    ) as loads:
        await server.start(Grpc(tls={"certFile": cert, "keyFile": key, "caFile": authority.ca_file}), "127.0.0.1", port)
        try:
            assert [await reach("old.test") for _ in range(3)] == [health_pb2.HealthCheckResponse.SERVING] * 3
            assert loads.call_count == 1
            authority.issue("service", "new.test")
            assert await reach("new.test") == health_pb2.HealthCheckResponse.SERVING
            with pytest.raises(grpc.RpcError):
                await reach("old.test")
            assert loads.call_count == 2
        finally:
            await server.stop(0)
