-- One exchange with a budget. _protocol.py describes its steps, its terms and the constants below.
-- Redis does not undo a script that fails, so every write waits in `changes` until nothing can fail.

-- A hash, and three sorted sets: holds by expiry, writers by last write, and processes by the age of their claim.
local BUDGET, HOLDS, WRITERS, CLAIMS = unpack(KEYS)

local FORMAT, STEERED_FORMAT, HOUR_US, DAY_US = '1', '2', 3600e6, 86400e6
local WRITER_LIFE_US, LEASE_US, ACTIVE_US, SAMPLE_US, IDLE_US = DAY_US, 2e6, 60e6, 15e6, 600e6
local MAX_AMOUNT = '18446744073709551615'
local UNLIMITED = MAX_AMOUNT .. ' ' .. MAX_AMOUNT .. ' ' .. MAX_AMOUNT

-- The fields of a `Request`, in the order in which _redis.py sends them. Its entries follow, five values each.
local action, period, now_us, writer = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local known_born_us, seen_us = tonumber(ARGV[5]), tonumber(ARGV[6])
local known_writes, written_us = tonumber(ARGV[7]), tonumber(ARGV[8])
local guard_limits, hold_id, hold_amount, hold_us = ARGV[9], ARGV[10], ARGV[11], tonumber(ARGV[12])
local waiting, is_first, may_pass, claim_amount = ARGV[13], ARGV[14] == '1', ARGV[15] == '1', ARGV[16]
local ended_processes, new_state, new_limits = ARGV[17], ARGV[18], ARGV[19]
local FIRST_ENTRY = 20

if not now_us then
  local time = redis.call('TIME')
  now_us = time[1] * 1e6 + time[2]
end

local function refuse(why) error({ err = 'STEPGUARD ' .. why }) end
local function digits(number) return string.format('%.0f', number) end
local function integer(text) return tonumber(string.match(text or '', '^%d+$') or refuse('corrupt')) end

-- An amount is "tokens calls cost". Lua's numbers are exact only to 2^53, so each has a high and a low half.
local BASE, MAX_HIGH, MAX_LOW = 1e10, 1844674407, 3709551615

local function parse(text)
  local words, amount = { string.match(text or '', '^(%d+) (%d+) (%d+)$') }, {}
  for i = 1, 3 do
    local word = words[i] or refuse('corrupt')
    local high, low = tonumber(string.sub(word, 1, -11)) or 0, tonumber(string.sub(word, -10))
    if high > MAX_HIGH or (high == MAX_HIGH and low > MAX_LOW) then refuse('corrupt') end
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
    elseif high > MAX_HIGH or (high == MAX_HIGH and low > MAX_LOW) then
      high, low = MAX_HIGH, MAX_LOW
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

-- Replaces each of the three words of `base` with that of `text`, unless that is `blank`.
local function overlay(base, text, blank)
  local words, given = { string.match(base, '^(%d+) (%d+) (%d+)$') }, { string.match(text, '^(%S+) (%S+) (%S+)$') }
  for i = 1, 3 do
    if given[i] ~= blank then words[i] = given[i] end
  end
  return table.concat(words, ' ')
end

local function process_of(name) return string.match(name, '^[^-. ]*') end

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

local writer_field = 'writer:' .. writer
local row = redis.call('HMGET', BUDGET, 'format', 'born_us', 'since_us', 'lost_data', 'used', 'held', 'limits',
  writer_field, 'state', 'set_limits', 'samples')
local is_new, was_evicted = not row[1], false
if is_new then
  if redis.call('EXISTS', BUDGET) == 1 then refuse('foreign') end
  -- Holds or writers without their budget are what an eviction leaves.
  was_evicted = redis.call('ZCARD', HOLDS) + redis.call('ZCARD', WRITERS) > 0
  row = { FORMAT, digits(now_us), '0', '0', '0 0 0', '0 0 0', UNLIMITED, false }
  later('DEL', HOLDS, WRITERS)
elseif row[1] ~= FORMAT and row[1] ~= STEERED_FORMAT then
  refuse('format ' .. digits(integer(row[1])))
end

local writer_record, samples = row[8], row[11]
local ZERO = parse('0 0 0')
local born_us, since_us, lost_data = integer(row[2]), integer(row[3]), integer(row[4]) > 0
local used, held, limits = parse(row[5]), parse(row[6]), parse(row[7])
local last_entry, writes = string.match(writer_record or '0 0', '^(%d+) (%d+)$')
last_entry, writes = integer(last_entry), integer(writes)
local wrote, due_us = false, 0
if guard_limits ~= '' then limits = parse(guard_limits) end

local run_state, set_limits = row[9] or 'running', row[10] and show(parse(row[10])) or UNLIMITED
if run_state ~= 'running' and run_state ~= 'paused' and run_state ~= 'stopped' then refuse('corrupt') end

local start_us = period_start()
if start_us > since_us then since_us, used, lost_data = start_us, ZERO, false end

if writes < known_writes then
  -- A writer that was idle for long is forgotten on purpose. Half its life leaves a wide margin.
  local forgotten = not writer_record and written_us < now_us - WRITER_LIFE_US / 2
  lost_data = lost_data or (not forgotten and written_us >= since_us)
  writes, wrote = known_writes, true
end
lost_data = lost_data or was_evicted or (known_born_us ~= born_us and seen_us >= since_us)

-- Charge the holds that have expired. A hold is the member "id tokens calls cost".
local expired = is_new and {} or redis.call('ZRANGEBYSCORE', HOLDS, '-inf', digits(now_us), 'WITHSCORES')
for i = 1, #expired, 2 do
  local amount = parse(string.match(expired[i], ' (.*)'))
  held = add(held, amount, -1)
  if tonumber(expired[i + 1]) > since_us then used = add(used, amount, 1) end
end
if #expired > 0 then later('ZREMRANGEBYSCORE', HOLDS, '-inf', digits(now_us)) end

-- The rate of spending comes from two samples, "time amount;time amount", the older first.
if samples and not string.match(samples, '^%d+ %d+ %d+ %d+;%d+ %d+ %d+ %d+$') then refuse('corrupt') end
if #ARGV >= FIRST_ENTRY then
  local newer, taken_us = string.match(samples or '', ';((%d+) .*)')
  local age_us = newer and now_us - tonumber(taken_us) or -1
  if age_us < 0 or age_us >= SAMPLE_US then
    local present = digits(now_us) .. ' ' .. show(used)
    later('HSET', BUDGET, 'samples', (age_us >= 0 and age_us < IDLE_US and newer or present) .. ';' .. present)
  end
end

local function open_holds() return redis.call('ZRANGEBYSCORE', HOLDS, '(' .. digits(now_us), '+inf') end

if ended_processes ~= '' and not is_new then
  local has_ended = {}
  for process in string.gmatch(ended_processes, '%S+') do has_ended[process] = true end
  for _, member in ipairs(open_holds()) do
    if has_ended[process_of(member)] then
      local amount = parse(string.match(member, ' (.*)'))
      used, held = add(used, amount, 1), add(held, amount, -1)
      later('ZREM', HOLDS, member)
    end
  end
end

-- A claim is stored as "expiry waiting tokens calls cost". Returns its time left, its number of waiting calls
-- and its amount, or nothing if it has lapsed.
local function claim_of(process)
  local text = redis.call('HGET', BUDGET, 'claim:' .. process)
  local until_us, count, amount = string.match(text or '0 0 ', '^(%d+) (%d+) (.*)$')
  local left_us = integer(until_us) - now_us
  if left_us > 0 and left_us <= LEASE_US then return left_us, count, amount end
end

local function drop_claim(process)
  later('HDEL', BUDGET, 'claim:' .. process)
  later('ZREM', CLAIMS, process)
end

local own_process = process_of(writer)

-- Whether `amount` would take what an older claim needs.
local function is_behind(amount, free)
  for _, process in ipairs(may_pass and {} or redis.call('ZRANGE', CLAIMS, 0, -1)) do
    local left_us, _, claimed = claim_of(process)
    if not left_us then
      drop_claim(process)
    elseif process == own_process then
      break
    else
      free = add(free, parse(claimed), -1)
      if not within(amount, free) then return true end
    end
  end
  return false
end

local function claim(amount)
  local left_us, _, claimed = claim_of(own_process)
  if not left_us then
    local last = redis.call('ZRANGE', CLAIMS, -1, -1, 'WITHSCORES')
    later('ZADD', CLAIMS, digits((tonumber(last[2]) or 0) + 1), own_process)
  elseif left_us > LEASE_US / 2 and (claimed == '0 0 0') == (amount == '0 0 0') then
    return
  end
  later('HSET', BUDGET, 'claim:' .. own_process, digits(now_us + LEASE_US) .. ' ' .. waiting .. ' ' .. amount)
end

local function open_until(member)
  local end_us = not is_new and tonumber(redis.call('ZSCORE', HOLDS, member))
  return end_us and end_us > now_us and end_us
end

for i = FIRST_ENTRY, #ARGV, 5 do
  local number, end_us = tonumber(ARGV[i]), tonumber(ARGV[i + 4])
  if number > last_entry then
    last_entry, wrote = number, true
    local spent, member, amount = parse(ARGV[i + 1]), ARGV[i + 2] .. ' ' .. ARGV[i + 3], parse(ARGV[i + 3])
    if ARGV[i + 2] ~= '' and open_until(member) then
      held = add(held, amount, -1)
      later('ZREM', HOLDS, member)
    elseif end_us > since_us and end_us <= now_us then
      -- The hold expired and was charged in full, so replace that charge.
      used = add(used, amount, -1)
    elseif end_us > 0 and end_us <= now_us then
      -- It was charged to a past period, which gets no refund. Only an overrun counts in this one.
      spent = add(spent, amount, -1)
    end
    used = add(used, spent, 1)
  end
end

if action == 'reset' then
  since_us, used, lost_data = now_us, ZERO, false
elseif action == 'steer' then
  if new_state ~= '' and not (run_state == 'stopped' and new_state == 'paused') then run_state = new_state end
  set_limits = show(parse(overlay(set_limits, new_limits, '-')))
  later('HSET', BUDGET, 'state', run_state, 'set_limits', set_limits)
elseif action == 'hold' or action == 'force' then
  local member, amount = hold_id .. ' ' .. hold_amount, parse(hold_amount)
  due_us = open_until(member) or 0
  if due_us == 0 and (action == 'force' or not lost_data) then
    local limit = set_limits == UNLIMITED and limits or parse(overlay(show(limits), set_limits, MAX_AMOUNT))
    local taken, is_running = add(used, held, 1), run_state == 'running'
    if is_running and within(add(taken, amount, 1), limit) and not is_behind(amount, add(limit, taken, -1)) then
      due_us, held, wrote = now_us + hold_us, add(held, amount, 1), true
      later('ZADD', HOLDS, digits(due_us), member)
      if is_first and redis.call('ZSCORE', CLAIMS, own_process) then drop_claim(own_process) end
    elseif is_first and waiting ~= '0' then
      -- A call that cannot fit even once all holds are gone is about to be shortened or refused.
      local could_fit = within(add(used, amount, 1), limit)
      if run_state == 'paused' or (is_running and could_fit) then claim(claim_amount) end
    end
  end
end

if wrote then
  local idle = redis.call('ZRANGEBYSCORE', WRITERS, '-inf', digits(now_us - WRITER_LIFE_US), 'LIMIT', 0, 8)
  for _, name in ipairs(idle) do
    later('HDEL', BUDGET, 'writer:' .. name)
    later('ZREM', WRITERS, name)
  end
  writes = writes + 1
  later('HSET', BUDGET, writer_field, digits(last_entry) .. ' ' .. digits(writes))
  later('ZADD', WRITERS, digits(now_us), writer)
end

local format = run_state == 'running' and set_limits == UNLIMITED and FORMAT or STEERED_FORMAT
local state = { format, row[2], digits(since_us), lost_data and '1' or '0', show(used), show(held), show(limits) }
if action ~= 'peek' then
  -- Redis checks its memory limit only at a script's first write, so start with one that a full server refuses.
  if #changes > 0 or table.concat(state, ',') ~= table.concat(row, ',', 1, 7) then
    redis.call('HSET', BUDGET, 'format', state[1], 'born_us', state[2], 'since_us', state[3],
      'lost_data', state[4], 'used', state[5], 'held', state[6], 'limits', state[7])
  end
  for _, change in ipairs(changes) do redis.call(unpack(change)) end
end
-- One string, which a client parses faster than a list.
local reply = {
  digits(now_us), row[2], digits(writes), state[4], digits(due_us), state[5], state[6], state[7], run_state, set_limits }
if action == 'peek' then
  local holds, counts = open_holds(), {}
  for i, member in ipairs(holds) do holds[i] = string.match(member, '^%S*') end
  for _, process in ipairs(redis.call('ZRANGE', CLAIMS, 0, -1)) do
    local left_us, count = claim_of(process)
    if left_us then counts[#counts + 1] = process .. ' ' .. count end
  end
  local writers = redis.call('ZRANGEBYSCORE', WRITERS, '(' .. digits(now_us - ACTIVE_US), '+inf')
  for _, names in ipairs({ holds, writers, counts, { samples or '' }, { state[3] } }) do
    reply[#reply + 1] = table.concat(names, ' ')
  end
end
return table.concat(reply, ',')
