-- Follows state.lua in the scripts that move the clock: starts an epoch if need be, and defines append.
-- KEYS[4..5]: the tag that every entry carries, and a key that never exists. ARGV[5]: the default settle.

local EVERYTHING, ABSENT, default_settle = KEYS[4], KEYS[5], tonumber(ARGV[5])
local LOG_BYTES, RECORD_OVERHEAD, LONGEST_WINDOW, LONGEST_SPILL = 8 * 1024 * 1024, 200, 1000, 30000

if is_fenced then return redis.error_reply('NOREPLICAS Not enough good replicas to write.') end
-- A first write that needs no memory lets the rest run on a full server, and fails on a read-only one.
redis.call('DEL', ABSENT)

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Until when records that have left the log are settling; and those of them that are not among the deadlines.
local lost_until, spill_until = whole(state[6]) or 0, whole(state[8]) or 0
local function spill(deadline)
  if deadline > math.max(spill_until, now) then
    spill_until = deadline
    redis.call('HSET', STATE, 'spill_until', text(deadline))
  end
end

local function lose_log(settling_until)
  lost_until = math.max(settling_until, whole(redis.call('HGET', STATE, 'until')) or 0)
  spill(math.min(lost_until, now + default_settle))
  redis.call('DEL', LOG)
  redis.call('HSET', STATE, 'bytes', 0, 'logged', 0, 'until', text(lost_until), 'lost_until', text(lost_until))
end

-- A replica that the registry has lost may hold a lease of any length, until it registers again.
local wary_until = whole(state[7]) or 0
local function lose_registry()
  wary_until = now + LONGEST_WINDOW
  redis.call('HSET', STATE, 'wary_until', text(wary_until))
end

-- A replica's description starts with its serial number, a slash, and the digest of its tag rules.
local function rules_in(description) return string.match(description, '^%d+/(%x+) ') end

-- In microseconds.
local function window_to_wait(largest)
  return math.max(largest or 0, math.min(wary_until - now, LONGEST_WINDOW) * 1000)
end

if not trusted then
  -- The microseconds also serve as a random step, so that a wall clock which is behind repeats no lost epoch's number.
  clock = math.max(clock or 0, cursor, logged, epoch or 0, time[1] * 1000000) + time[2] + 1
  epoch = clock
  redis.call('SET', CLOCK, text(clock))
  redis.call('SET', EVERYTHING, text(clock), 'PX', max_ttl)
  lose_log(cursor > 0 and now + default_settle or 0)
  redis.call('HSET', STATE, 'epoch', text(epoch), 'server', server)
  lose_registry()
elseif logged > 0 and redis.call('EXISTS', LOG) == 0 then
  lose_log(0)
end

-- A record's fields are: tags, time, settle, source, and soft, which the first format lacks.
local function trim(bytes)
  while bytes > LOG_BYTES do
    local oldest = redis.call('XRANGE', LOG, '-', '+', 'COUNT', 1)[1]
    if not oldest then return 0 end
    local fields = oldest[2]
    bytes = bytes - #fields[2] - RECORD_OVERHEAD
    lost_until = math.max(lost_until, fields[4] + fields[6])
    spill(fields[4] + math.min(tonumber(fields[6]), default_settle))
    redis.call('XDEL', LOG, oldest[1])
  end
  return bytes
end

-- Invalidates the tags in keys[first..], which lines names again.
local function append(keys, first, lines, settle, source, soft)
  clock = clock + 1
  local version = text(clock)
  redis.call('SET', CLOCK, version)
  -- A missing tag already fails closed. Tags come before the log, since a script is not rolled back.
  for index = first, #keys do redis.call('SET', keys[index], version, 'XX', 'PX', max_ttl) end
  local totals = redis.call('HMGET', STATE, 'bytes', 'until')
  local bytes = trim(whole(totals[1]) or 0) + #lines + RECORD_OVERHEAD
  redis.call('XADD', LOG, version .. '-0', 'tags', lines, 'time', text(now), 'settle', text(settle), 'source', source,
    'soft', soft)
  redis.call('HSET', STATE, 'logged', version, 'bytes', text(bytes), 'lost_until', text(lost_until),
    'until', text(math.max(whole(totals[2]) or 0, now + settle)))
end

