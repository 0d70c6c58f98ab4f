"""A Redis database as text."""


def commands(client):
    """Plain commands, which any Redis version loads."""
    for key in sorted(key.decode() for key in client.scan_iter() if b":receipt:" not in key):
        match client.type(key):
            case b"string":
                yield ["SET", key, client.get(key).decode()]
            case b"hash":
                yield from (["HSET", key, name.decode(), value.decode()] for name, value in client.hgetall(key).items())
            case b"list":
                yield from (["RPUSH", key, entry.decode()] for entry in client.lrange(key, 0, -1))
            case b"zset":
                members = client.zrange(key, 0, -1, withscores=True)
                yield from (["ZADD", key, int(score), member.decode()] for member, score in members)
