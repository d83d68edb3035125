"""Counts on a Redis server, exact across machines and timed by the server's clock.

Each limit is one list, with an item for each second of the last hour in which it was used: the
second, then the running totals of calls and tokens before it and after it. Use within the hour is
the last item less the first, however many calls there were. The keys have no expiry, so that a
server which evicts expiring keys cannot free a quota.
"""

from collections.abc import Sequence

from dsh_judgment._accounts.redis import RedisServer
from dsh_judgment._config.schema import QuotaStore
from dsh_support.credentials import Credentials

from . import MEASURES, WINDOW_S, Limit, exceeded

_SHARED = f"""
local WINDOW = {WINDOW_S}
local clock = redis.call('TIME')
local second = tonumber(clock[1])

local function item(key, index)
    local text = redis.call('LINDEX', key, index)
    if not text then return nil end
    local at, a, b, c, d = string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+)$')
    if not at then error(key .. ' is damaged; delete it to start the count again') end
    return {{at = at + 0, before = {{a + 0, b + 0}}, after = {{c + 0, d + 0}}}}
end

local function oldest(key)
    local first = item(key, 0)
    while first and first.at < second - WINDOW do
        redis.call('LPOP', key)
        first = item(key, 0)
    end
    return first
end

local function line(at, before, calls, tokens)
    return string.format('%.0f %.0f %.0f %.0f %.0f', at, before[1], before[2], calls, tokens)
end

local function add(key, calls, tokens)
    local last = item(key, -1) or {{at = 0, after = {{0, 0}}}}
    -- A clock that is set back adds to the last second, and so frees nothing.
    local same = last.at >= second
    local before = same and last.before or last.after
    local at = math.max(last.at, second)
    local text = line(at, before, last.after[1] + calls, last.after[2] + tokens)
    if same then redis.call('LSET', key, -1, text) else redis.call('RPUSH', key, text) end
    return at
end
"""

_LONGEST_WAIT = f"""{_SHARED}
local function wait_ms(key, measure, allowed)
    local first = oldest(key)
    if allowed == 0 or not first then return 0 end
    local total = item(key, -1).after[measure]
    if total - first.before[measure] < allowed then return 0 end
    local low, high = 0, redis.call('LLEN', key) - 1
    while low < high do
        local middle = math.floor((low + high) / 2)
        if total - item(key, middle).after[measure] < allowed then high = middle
        else low = middle + 1 end
    end
    return (item(key, low).at + WINDOW + 1 - second) * 1000 - math.floor(clock[2] / 1000)
end

local longest = {{0, 0, 0}}
for limit, key in ipairs(KEYS) do
    for measure = 1, 2 do
        local wait = wait_ms(key, measure, tonumber(ARGV[2 * limit - 2 + measure]))
        if wait > longest[1] then longest = {{wait, limit - 1, measure - 1}} end
    end
end
"""

_WAIT = f"{_LONGEST_WAIT} return longest[1]"

_ADMIT = f"""{_LONGEST_WAIT}
if longest[1] == 0 then
    for _, key in ipairs(KEYS) do table.insert(longest, add(key, 1, 0)) end
end
return longest
"""

_REFUND = f"""{_SHARED}
for limit, key in ipairs(KEYS) do
    local counted_in, index, first = tonumber(ARGV[limit]), -1, oldest(key)
    local each = first and first.at <= counted_in and item(key, index)
    while each and each.at >= counted_in and each.after[1] > 0 do
        if each.at > counted_in then each.before[1] = each.before[1] - 1 end
        redis.call('LSET', key, index, line(each.at, each.before, each.after[1] - 1, each.after[2]))
        index = index - 1
        each = item(key, index)
    end
end
"""

_SPEND = f"""{_SHARED}
for _, key in ipairs(KEYS) do add(key, 0, tonumber(ARGV[1])) end
"""


class RedisCounts:
    def __init__(self, store: QuotaStore, credentials: Credentials) -> None:
        self._prefix = f"dsh-judgment:quota:v1:{store.namespace}"
        self._server = RedisServer(store.redis_url_ref, credentials)

    def admit(self, limits: Sequence[Limit]) -> Sequence[int]:
        allowed = [number for limit in limits for number in (limit.calls, limit.tokens)]
        wait_ms, limit, measure, *seconds = self._server.run(_ADMIT, self._keys(limits), allowed)
        if wait_ms:
            raise exceeded(limits[limit], MEASURES[measure], wait_ms / 1000)
        return list(seconds)

    def wait_s(self, limit: Limit) -> float:
        return int(self._server.run(_WAIT, self._keys([limit]), [limit.calls, limit.tokens])) / 1000

    def refund(self, limits: Sequence[Limit], seconds: Sequence[int]) -> None:
        self._server.run(_REFUND, self._keys(limits), list(seconds))

    def spend(self, limits: Sequence[Limit], tokens: int) -> None:
        self._server.run(_SPEND, self._keys(limits), [tokens])

    def close(self) -> None:
        self._server.close()

    def _keys(self, limits: Sequence[Limit]) -> list[str]:
        return [f"{self._prefix}:{limit.kind}:{limit.name}" for limit in limits]
