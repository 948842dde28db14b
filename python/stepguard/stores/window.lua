-- Counts a call if fewer than the limit fall in the last minute. KEYS: the calls, by the time they stop
-- counting. ARGV: the call's id, the limit, and the time if it is not the server's.
-- Gives zero, or the microseconds until a call would be admitted.

local MINUTE_US = 60e6
local limit, now_us = tonumber(ARGV[2]), tonumber(ARGV[3])
if not now_us then
  local time = redis.call('TIME')
  now_us = time[1] * 1e6 + time[2]
end

redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%.0f', now_us))
if redis.call('ZSCORE', KEYS[1], ARGV[1]) then return 0 end
local excess = redis.call('ZCARD', KEYS[1]) - limit
if excess >= 0 then
  local blocking = redis.call('ZRANGE', KEYS[1], excess, excess, 'WITHSCORES')[2]
  return blocking and tonumber(blocking) - now_us or MINUTE_US
end
redis.call('ZADD', KEYS[1], string.format('%.0f', now_us + MINUTE_US), ARGV[1])
redis.call('EXPIRE', KEYS[1], 120)
return 0
