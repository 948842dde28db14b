-- The exchange that _protocol.py describes. KEYS: the budget's hash, its holds by end, its writers by age.
-- Redis does not undo a script that fails, so every write waits in `changes` until nothing can fail.

local FORMAT, HOUR_US, DAY_US = '1', 3600e6, 86400e6
local WRITER_LIFE_US = DAY_US

local action, period, writer, hold_id = ARGV[1], ARGV[2], ARGV[4], ARGV[10]
local now_us = tonumber(ARGV[3])
if not now_us then
  local time = redis.call('TIME')
  now_us = time[1] * 1e6 + time[2]
end

local function refuse(why) error({ err = 'STEPGUARD ' .. why }) end
local function digits(number) return string.format('%.0f', number) end
local function integer(text) return tonumber(string.match(text or '', '^%d+$') or refuse('corrupt')) end

-- Lua's numbers are exact only to 2^53, so each of an amount's three integers is a high and a low half.
local BASE, MOST_HIGH, MOST_LOW = 1e10, 1844674407, 3709551615

local function parse(text)
  local words, amount = { string.match(text or '', '^(%d+) (%d+) (%d+)$') }, {}
  for i = 1, 3 do
    local word = words[i] or refuse('corrupt')
    local high, low = tonumber(string.sub(word, 1, -11)) or 0, tonumber(string.sub(word, -10))
    if high > MOST_HIGH or (high == MOST_HIGH and low > MOST_LOW) then refuse('corrupt') end
    amount[2 * i - 1], amount[2 * i] = high, low
  end
  return amount
end

local function show(amount)
  local words = {}
  for i = 1, 3 do
    local high, low = amount[2 * i - 1], amount[2 * i]
    words[i] = high > 0 and string.format('%.0f%010.0f', high, low) or digits(low)
  end
  return table.concat(words, ' ')
end

-- a + sign * b, kept between 0 and 2^64 - 1.
local function add(a, b, sign)
  local sum = {}
  for i = 1, 5, 2 do
    local low = a[i + 1] + sign * b[i + 1]
    local high = a[i] + sign * b[i] + math.floor(low / BASE)
    low = low % BASE
    if high < 0 then
      high, low = 0, 0
    elseif high > MOST_HIGH or (high == MOST_HIGH and low > MOST_LOW) then
      high, low = MOST_HIGH, MOST_LOW
    end
    sum[i], sum[i + 1] = high, low
  end
  return sum
end

local function within(a, b)
  for i = 1, 5, 2 do
    if a[i] > b[i] or (a[i] == b[i] and a[i + 1] > b[i + 1]) then return false end
  end
  return true
end

local function period_start()
  if period == '' then return 0 end
  if period == 'hour' then return now_us - now_us % HOUR_US end
  local midnight_us = now_us - now_us % DAY_US
  if period == 'day' then return midnight_us end
  -- Days since 1 March of a year divisible by 400, so that a leap day ends each cycle that has one.
  local day = (midnight_us / DAY_US + 719468) % 146097
  day = (day - math.min(math.floor(day / 36524), 3) * 36524) % 1461
  day = day - math.min(math.floor(day / 365), 3) * 365
  for _, length in ipairs({ 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31 }) do
    if day < length then break end
    day = day - length
  end
  return midnight_us - day * DAY_US
end

local changes = {}
local function later(...) changes[#changes + 1] = { ... } end

local field = 'writer:' .. writer
local row = redis.call(
  'HMGET', KEYS[1], 'format', 'born_us', 'since_us', 'lost_data', 'used', 'held', 'limits', field)
local is_new, remains = not row[1], false
if is_new then
  if redis.call('EXISTS', KEYS[1]) == 1 then refuse('foreign') end
  -- Holds or writers without their budget are what an eviction leaves.
  remains = redis.call('ZCARD', KEYS[2]) + redis.call('ZCARD', KEYS[3]) > 0
  local most = '18446744073709551615'
  row = { FORMAT, digits(now_us), '0', '0', '0 0 0', '0 0 0', most .. ' ' .. most .. ' ' .. most, false }
  later('DEL', KEYS[2], KEYS[3])
elseif row[1] ~= FORMAT then
  refuse('format ' .. digits(integer(row[1])))
end

local ZERO = parse('0 0 0')
local born_us, since_us, lost_data = integer(row[2]), integer(row[3]), integer(row[4]) > 0
local used, held, limits = parse(row[5]), parse(row[6]), parse(row[7])
local entry, writes = string.match(row[8] or '0 0', '^(%d+) (%d+)$')
entry, writes = integer(entry), integer(writes)
local wrote, due_us = false, 0
if ARGV[9] ~= '' then limits = parse(ARGV[9]) end

local start_us = period_start()
if start_us > since_us then since_us, used, lost_data = start_us, ZERO, false end

local known_born_us, seen_us = tonumber(ARGV[5]), tonumber(ARGV[6])
local known_writes, written_us = tonumber(ARGV[7]), tonumber(ARGV[8])
if writes < known_writes then
  local forgotten = not row[8] and written_us < now_us - WRITER_LIFE_US / 2
  lost_data = lost_data or (not forgotten and written_us >= since_us)
  writes, wrote = known_writes, true
end
lost_data = lost_data or remains or (known_born_us ~= born_us and seen_us >= since_us)

-- A hold is the member "id tokens calls cost".
local ended = is_new and {} or redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', digits(now_us), 'WITHSCORES')
for i = 1, #ended, 2 do
  local amount = parse(string.match(ended[i], ' (.*)'))
  held = add(held, amount, -1)
  if tonumber(ended[i + 1]) > since_us then used = add(used, amount, 1) end
end
if #ended > 0 then later('ZREMRANGEBYSCORE', KEYS[2], '-inf', digits(now_us)) end

local function open_until(member)
  local end_us = not is_new and tonumber(redis.call('ZSCORE', KEYS[2], member))
  return end_us and end_us > now_us and end_us
end

for i = 13, #ARGV, 5 do
  local number, end_us = tonumber(ARGV[i]), tonumber(ARGV[i + 4])
  if number > entry then
    entry, wrote = number, true
    local spent, member, amount = parse(ARGV[i + 1]), ARGV[i + 2] .. ' ' .. ARGV[i + 3], parse(ARGV[i + 3])
    if ARGV[i + 2] ~= '' and open_until(member) then
      held = add(held, amount, -1)
      later('ZREM', KEYS[2], member)
    elseif end_us > since_us and end_us <= now_us then
      used = add(used, amount, -1)
    elseif end_us > 0 and end_us <= now_us then
      spent = add(spent, amount, -1)
    end
    used = add(used, spent, 1)
  end
end

if action == 'reset' then
  since_us, used, lost_data = now_us, ZERO, false
elseif action == 'hold' or action == 'force' then
  local member, amount = hold_id .. ' ' .. ARGV[11], parse(ARGV[11])
  due_us = open_until(member) or 0
  local allowed = action == 'force' or not lost_data
  if due_us == 0 and allowed and within(add(add(used, held, 1), amount, 1), limits) then
    due_us, held, wrote = now_us + tonumber(ARGV[12]), add(held, amount, 1), true
    later('ZADD', KEYS[2], digits(due_us), member)
  end
end

if wrote then
  local idle = redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', digits(now_us - WRITER_LIFE_US), 'LIMIT', 0, 8)
  for _, name in ipairs(idle) do
    later('HDEL', KEYS[1], 'writer:' .. name)
    later('ZREM', KEYS[3], name)
  end
  writes = writes + 1
  later('HSET', KEYS[1], field, digits(entry) .. ' ' .. digits(writes))
  later('ZADD', KEYS[3], digits(now_us), writer)
end

local state = { FORMAT, row[2], digits(since_us), lost_data and '1' or '0', show(used), show(held), show(limits) }
if action ~= 'peek' then
  -- Being full, Redis refuses a script's first write if it takes memory, but no later one. So this is first.
  if #changes > 0 or table.concat(state, ',') ~= table.concat(row, ',', 1, 7) then
    redis.call('HSET', KEYS[1], 'format', state[1], 'born_us', state[2], 'since_us', state[3],
      'lost_data', state[4], 'used', state[5], 'held', state[6], 'limits', state[7])
  end
  for _, change in ipairs(changes) do redis.call(unpack(change)) end
end
-- One string, which a client parses faster than a list.
return table.concat(
  { digits(now_us), row[2], digits(writes), state[4], digits(due_us), state[5], state[6], state[7] }, ',')
