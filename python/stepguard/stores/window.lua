-- Changes a rate limit, by the rules of src/ledger/rate. ARGV: the action, the time if it is not the server's,
-- and the action's own arguments. Returns '', or why a call must wait and for how many microseconds.

-- CALLS: the ids of calls, sorted by the time they stop counting.
-- TOKEN_CALLS: the same, for the calls whose tokens count.
-- STATE: each call's tokens by its id, their 'total', and the 'claim' of the call that has waited longest.
-- PAUSES: each model's pause, as "until_us next_us pace".
local CALLS, TOKEN_CALLS, STATE, PAUSES = unpack(KEYS)
local MINUTE_US, CLAIM_US, KEEP_SECONDS, PAGE = 60e6, 1e6, 300, 200
-- src/ledger/rate/pause.rs explains these.
local PACE_US, FIRST_PACE, SLOWEST_PACE = 4e6, 40, 8
local SLACK_US, RETURN_US, IDLE_US = 2e4, 60e6, 10e6

local action, now_us = ARGV[1], tonumber(ARGV[2])
if not now_us then
  local time = redis.call('TIME')
  now_us = time[1] * 1e6 + time[2]
end

-- Lua would write a large number with an exponent.
local function pack(...)
  local words = {}
  for at, number in ipairs({...}) do words[at] = string.format('%.0f', number) end
  return table.concat(words, ' ')
end

local function read(key, field, count)
  local text, numbers = redis.call('HGET', key, field), {}
  if not text then return nil end
  for word in string.gmatch(text, '%d+') do numbers[#numbers + 1] = tonumber(word) end
  if #numbers ~= count then error('STEPGUARD corrupt') end
  return unpack(numbers)
end

local function write(key, field, ...)
  redis.call('HSET', key, field, pack(...))
  redis.call('EXPIRE', key, KEEP_SECONDS)
end

local function add_to_total(tokens)
  write(STATE, 'total', math.max((read(STATE, 'total', 1) or 0) + tokens, 0))
end

local function lower(id, tokens)
  local before = read(STATE, id, 1)
  if before and before > tokens then
    write(STATE, id, tokens)
    add_to_total(tokens - before)
  end
end

local function find_pause(model)
  local until_us, next_us, pace = read(PAUSES, model, 3)
  if not until_us then return nil end
  if now_us < math.min(until_us + RETURN_US, next_us + IDLE_US) then return until_us, next_us, math.max(pace, 1) end
  redis.call('HDEL', PAUSES, model)
  return nil
end

local function pause(model, end_us)
  local until_us, next_us, pace = find_pause(model)
  if not until_us then
    until_us, next_us, pace = end_us, end_us, FIRST_PACE
  elseif now_us >= until_us then
    pace = math.max(math.floor(pace / 2), SLOWEST_PACE)
  end
  write(PAUSES, model, math.max(until_us, end_us), math.max(next_us, end_us), pace)
end

-- The time until no more than `most` calls are in the window.
local function wait_for_calls(most)
  redis.call('ZREMRANGEBYSCORE', CALLS, '-inf', pack(now_us))
  local last = redis.call('ZCARD', CALLS) - most - 1
  if last < 0 then return 0 end
  local blocking = redis.call('ZRANGE', CALLS, last, last, 'WITHSCORES')[2]
  return blocking and tonumber(blocking) - now_us or MINUTE_US
end

-- Returns the tokens that are still in the window.
local function expire_tokens()
  local gone = 0
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', TOKEN_CALLS, '-inf', pack(now_us))) do
    gone = gone + (read(STATE, id, 1) or 0)
    redis.call('HDEL', STATE, id)
  end
  redis.call('ZREMRANGEBYSCORE', TOKEN_CALLS, '-inf', pack(now_us))
  if redis.call('EXISTS', TOKEN_CALLS) == 0 then
    -- The server may have evicted this key alone, and the total must not outlive it.
    redis.call('HDEL', STATE, 'total')
  elseif gone > 0 then
    add_to_total(-gone)
  end
  return read(STATE, 'total', 1) or 0
end

-- The time until `excess` tokens have left the window.
local function wait_for_tokens(excess)
  local first = 0
  while excess > 0 do
    local page = redis.call('ZRANGE', TOKEN_CALLS, first, first + PAGE - 1, 'WITHSCORES')
    if #page == 0 then return MINUTE_US end
    for at = 1, #page, 2 do
      excess = excess - (read(STATE, page[at], 1) or 0)
      if excess <= 0 then return tonumber(page[at + 1]) - now_us end
    end
    first = first + PAGE
  end
  return 0
end

local function take(id, calls, tokens, needed_tokens, max_calls, max_tokens, model, arrived_us)
  if redis.call('ZSCORE', CALLS, id) or redis.call('ZSCORE', TOKEN_CALLS, id) then return '' end
  local until_us, next_us, pace = find_pause(model)
  if next_us and now_us < next_us then return 'pause ' .. pack(next_us - now_us) end
  -- A claim names its call by the time that the call began to wait.
  local claimant, claimed_calls, claimed_tokens, claim_end_us = read(STATE, 'claim', 4)
  local is_behind = claimant and now_us < claim_end_us and (arrived_us == 0 or claimant < arrived_us)
  if not is_behind then claimed_calls, claimed_tokens = 0, 0 end
  local calls_us, tokens_us = 0, 0
  if calls > 0 then calls_us = wait_for_calls(max_calls - claimed_calls - 1) end
  local used = tokens + needed_tokens > 0 and expire_tokens()
  if needed_tokens > 0 then tokens_us = wait_for_tokens(used + claimed_tokens + needed_tokens - max_tokens) end
  if calls_us + tokens_us > 0 then
    if arrived_us > 0 and not is_behind then
      write(STATE, 'claim', arrived_us, calls, needed_tokens, now_us + CLAIM_US)
    end
    return tokens_us > calls_us and 'tokens ' .. pack(tokens_us) or 'calls ' .. pack(calls_us)
  end
  if claimant == arrived_us then redis.call('HDEL', STATE, 'claim') end
  if pace then
    write(PAUSES, model, until_us, math.max(next_us, now_us - SLACK_US) + math.floor(PACE_US / pace), pace + 1)
  end
  local function count_in(key)
    redis.call('ZADD', key, pack(now_us + MINUTE_US), id)
    redis.call('EXPIRE', key, KEEP_SECONDS)
  end
  if calls > 0 then count_in(CALLS) end
  if tokens > 0 then
    count_in(TOKEN_CALLS)
    write(STATE, id, tokens)
    add_to_total(tokens)
  end
  return ''
end

local function number(at) return tonumber(ARGV[at]) end

if action == 'take' then
  return take(ARGV[3], number(4), number(5), number(6), number(7), number(8), ARGV[9], number(10))
elseif action == 'lower' then
  lower(ARGV[3], number(4))
elseif action == 'pause' then
  pause(ARGV[3], now_us + number(4))
elseif action == 'forget' then
  redis.call('ZREM', CALLS, ARGV[3])
  lower(ARGV[3], 0)
else
  -- 'reset'. Read each key first, so that one of another type raises an error and is not deleted.
  redis.call('ZCARD', CALLS)
  redis.call('ZCARD', TOKEN_CALLS)
  redis.call('HLEN', STATE)
  redis.call('HLEN', PAUSES)
  redis.call('DEL', CALLS, TOKEN_CALLS, STATE, PAUSES)
end
return ''
