"""MessagePack, by Debian's library or by the one that comes with vLLM."""

try:
    from msgpack import packb as pack
    from msgpack import unpackb as unpack
except ImportError:
    from msgspec.msgpack import decode as unpack
    from msgspec.msgpack import encode as pack

__all__ = ["pack", "unpack"]
