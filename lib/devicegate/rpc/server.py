"""A gRPC server with health checks."""

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from devicegate.errors import StartupError
from devicegate.network import join_address, require_free_port
from devicegate.rpc.options import transport_options
from devicegate.rpc.security import require_privacy, server_credentials
from devicegate.settings import Grpc


class RpcServer:
    def __init__(self, max_message_bytes: int) -> None:
        # Without this, a second process would share a busy port in silence.
        self.grpc = grpc.aio.server(options=[*transport_options(max_message_bytes), ("grpc.so_reuseport", 0)])
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)

    async def publish(self, service: str) -> None:
        """Name a public service to health checks and to reflection."""
        await self._health.set(service, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection((service, health.SERVICE_NAME, reflection.SERVICE_NAME), self.grpc)

    async def start(self, settings: Grpc, host: str, port: int) -> None:
        require_privacy(settings, host)
        require_free_port(host, port)
        address = join_address(host, port)
        try:
            if credentials := server_credentials(settings):
                self.grpc.add_secure_port(address, credentials)
            else:
                self.grpc.add_insecure_port(address)
        except RuntimeError:
            raise StartupError(f"cannot serve gRPC on {address}; check the port and grpc.tls") from None
        await self.grpc.start()

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self.grpc.stop(grace)
