-- KEYS[6]: the deadlines. KEYS[7..]: the tags. ARGV[6..10]: the tags as lines, settle, source, whether it is soft,
-- and if it settles for longer than usual, the tags' ids of 8 bytes each. Returns how long to wait.

local DEADLINES, settle, ids = KEYS[6], tonumber(ARGV[7]), ARGV[10]
local BYTES_PER_MEMBER, MAX_MEMBERS = 128, 32768

append(KEYS, 7, ARGV[6], settle, ARGV[8], ARGV[9])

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
