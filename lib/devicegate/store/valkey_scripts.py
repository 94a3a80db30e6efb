"""The two store operations that must be atomic, as Valkey runs them. Each takes a whole batch."""

from collections.abc import Sequence

import msgspec

from devicegate.store.interface import Add, Charge, Delete, Expect, Hold, Put, Remove, Room, Step

PREFIX = "devicegate:"

Argument = str | bytes | int | float

# ARGV: for each commit its number of steps, then four values a step. Gives each commit's failed guard, from 1, or 0.
# The first line makes Valkey refuse the whole script up front when it is a replica or out of memory.
COMMIT = """#!lua
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local outcomes, at = {}, 1
while at <= #ARGV do
  local first, last, failed = at + 1, at + 4 * ARGV[at], 0
  for i = first, last, 4 do
    local kind, key, a, b = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
    local passes = true
    if kind == 'expect' then
      passes = redis.call('GET', key) == a
    elseif kind == 'absent' then
      passes = redis.call('EXISTS', key) == 0
    elseif kind == 'room' then
      local held = redis.call('ZSCORE', key, a)
      passes = (held and tonumber(held) > now) or redis.call('ZCOUNT', key, '(' .. now, '+inf') < tonumber(b)
    end
    if not passes then failed = (i - first) / 4 + 1 break end
  end
  for i = first, failed == 0 and last or 0, 4 do
    local kind, key, a, b = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
    if kind == 'put' then
      if b == '0' then redis.call('SET', key, a) else redis.call('SET', key, a, 'PX', b) end
    elseif kind == 'delete' then
      redis.call('DEL', key)
    elseif kind == 'add' then
      redis.call('ZADD', key, b, a)
    elseif kind == 'remove' then
      redis.call('ZREM', key, a)
    elseif kind == 'hold' then
      redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
      redis.call('ZADD', key, b == '0' and '+inf' or string.format('%d', now + b), a)
      local latest = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
      if latest == 'inf' then redis.call('PERSIST', key)
      else redis.call('PEXPIREAT', key, string.format('%d', latest)) end
    end
  end
  outcomes[#outcomes + 1], at = failed, last + 1
end
return outcomes
"""

# ARGV[1]: the groups as JSON. Each counter is read once and written once, however many calls of the batch it counts.
CHARGE = """#!lua
local prefix, used, added, windows, waits = ARGV[2], {}, {}, {}, {}
for number, group in ipairs(cjson.decode(ARGV[1])) do
  local wait = 0
  for _, charge in ipairs(group) do
    local key = charge[1]
    used[key] = used[key] or tonumber(redis.call('GET', prefix .. key) or 0)
    if used[key] + (added[key] or 0) + charge[4] > charge[2] then
      local left = redis.call('PTTL', prefix .. key)
      wait = math.max(wait, left < 0 and charge[3] or left, 1)
    end
  end
  if wait == 0 then
    for _, charge in ipairs(group) do
      added[charge[1]], windows[charge[1]] = (added[charge[1]] or 0) + charge[4], charge[3]
    end
  end
  waits[number] = wait
end
for key, amount in pairs(added) do
  if redis.call('INCRBY', prefix .. key, amount) == amount then
    redis.call('PEXPIRE', prefix .. key, string.format('%d', windows[key]))
  end
end
return waits
"""


def record_key(key: str) -> str:
    return f"{PREFIX}r:{key}"


def index_key(name: str) -> str:
    return f"{PREFIX}i:{name}"


def commit_arguments(commits: Sequence[Sequence[Step]]) -> list[Argument]:
    arguments: list[Argument] = []
    for steps in commits:
        arguments.append(len(steps))
        for step in steps:
            arguments += _encoded(step)
    return arguments


def charge_arguments(groups: list[tuple[Charge, ...]]) -> list[Argument]:
    return [msgspec.json.encode(groups), f"{PREFIX}c:"]


def _encoded(step: Step) -> tuple[str, str, Argument, Argument]:
    match step:
        case Expect(key, value):
            return "absent" if value is None else "expect", record_key(key), value or b"", ""
        case Room(name, member, limit):
            return "room", index_key(name), member, limit
        case Put(key, value, ttl_ms):
            return "put", record_key(key), value, ttl_ms
        case Delete(key):
            return "delete", record_key(key), "", ""
        case Add(name, member, score):
            return "add", index_key(name), member, score
        case Hold(name, member, ttl_ms):
            return "hold", index_key(name), member, ttl_ms
        case Remove(name, member):
            return "remove", index_key(name), member, ""
