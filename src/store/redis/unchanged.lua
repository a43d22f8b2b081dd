-- Ends the usual sync, in which nothing has happened, at the least cost. ARGV[6]: the summary that the caller has.

local function summary()
  local state, clock = redis.call('HMGET', STATE, 'epoch', 'roster', 'bypass'), redis.pcall('GET', CLOCK)
  clock = type(clock) == 'string' and clock or ''
  return table.concat({ clock, state[1] or '', state[2] or '', state[3] or '', server }, ' ')
end

if ARGV[6] ~= '' and ARGV[6] == summary() then
  if string.find(replication, 'role:master', 1, true) and not is_fenced then return nil end
  -- Without INFO, only a write shows that this is still a primary.
  if detection == 'none' and redis.call('DEL', KEYS[5]) then return nil end
end

