-- KEYS[6..7]: the deadlines, and what replicas say about themselves. KEYS[8..]: the tags. ARGV[6..11]: the tags as
-- lines, settle, source, whether it is soft, the tags' ids of 8 bytes each if it settles for longer than usual, and
-- whether it has a wildcard. Returns how long to wait.

local DEADLINES, settle, ids = KEYS[6], tonumber(ARGV[7]), ARGV[10]
local BYTES_PER_MEMBER, MAX_MEMBERS = 128, 32768

-- A replica of 0.2.0 names no rules, and knows no wildcards.
local function all_know_wildcards()
  local described = redis.call('HGETALL', KEYS[7])
  for index = 2, #described, 2 do
    if not rules_in(described[index]) then return false end
  end
  return true
end

if ARGV[11] == '1' then
  redis.call('HSET', STATE, 'wildcard', text(clock + 1))
  if not all_know_wildcards() then append({ EVERYTHING }, 1, 'all entries\n', settle, ARGV[8], 0) end
end
append(KEYS, 8, ARGV[6], settle, ARGV[8], ARGV[9])

if ids ~= '' then
  redis.call('ZREMRANGEBYSCORE', DEADLINES, '-inf', text(now))
  for from = 1, #ids, BYTES_PER_MEMBER do
    local member = string.sub(ids, from, from + BYTES_PER_MEMBER - 1)
    local known = tonumber(redis.call('ZSCORE', DEADLINES, member)) or 0
    redis.call('ZADD', DEADLINES, text(math.max(known, now + settle)), member)
  end
  -- The earliest go, so that those of writes never displace a long one.
  local excess = redis.call('ZCARD', DEADLINES) - MAX_MEMBERS
  if excess > 0 then
    local dropped = redis.call('ZPOPMIN', DEADLINES, excess)
    spill(math.min(tonumber(dropped[#dropped]), now + LONGEST_SPILL))
  end
end
return window_to_wait(whole(state[4]))
