"""gRPC's options, the same at both ends."""

from devicegate.limits import MIB


def transport_options(max_message_bytes: int) -> list[tuple[str, int]]:
    return [
        ("grpc.max_receive_message_length", max_message_bytes),
        # A fixed window that fits a screenshot. Probing for one costs a ping and its answer with most messages.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 8 * MIB),
        ("grpc.http2.max_frame_size", MIB),
        ("grpc.enable_channelz", 0),
    ]
