-- KEYS[6]: the registry. ARGV[6..10]: the replica's id and window, whether this is a heartbeat,
-- the memory budget, and the tag that every entry carries as a line.

local REGISTRY, id, window, heartbeat, budget = KEYS[6], ARGV[6], ARGV[7], ARGV[8] == '1', tonumber(ARGV[9])
local SILENCE, PAGE, BATCH_RECORDS, BATCH_BYTES = 5000, 16, 1000, 256 * 1024

local largest, members, full = whole(state[4]), {}, 0
if heartbeat or not trusted or not largest or redis.call('HEXISTS', REGISTRY, id) == 0 then
  if redis.call('HSET', REGISTRY, id, text(now) .. ' ' .. window) == 1 and cursor > 0 then lose_registry() end
  local registered, struck_off = redis.call('HGETALL', REGISTRY), false
  largest = 0
  for index = 1, #registered, 2 do
    local seen, its_window = string.match(registered[index + 1], '^(%d+) (%d+)$')
    if seen and now - seen <= SILENCE then
      -- After the wall clock was set back, a replica that has died would not seem silent for that long.
      if now - seen < 0 then redis.call('HSET', REGISTRY, registered[index], text(now) .. ' ' .. its_window) end
      largest = math.max(largest, tonumber(its_window))
      members[#members + 1] = { registered[index], tonumber(its_window), math.max(0, now - seen) }
    else
      redis.call('HDEL', REGISTRY, registered[index])
      struck_off = true
    end
  end
  redis.call('HSET', STATE, 'window', text(largest))
  -- A silent replica may have taken invalidations with it.
  if struck_off then append({ EVERYTHING }, 1, ARGV[10], default_settle, 'strike-off', 0) end

  if detection == 'info' then
    local memory = redis.call('INFO', 'memory')
    local used = tonumber(string.match(memory, 'used_memory:(%d+)')) or 0
    local limit = tonumber(string.match(memory, '\nmaxmemory:(%d+)')) or 0
    local evicts = not string.find(memory, 'maxmemory_policy:noeviction', 1, true)
    if (limit == 0 and used > budget) or (limit > 0 and not evicts and used >= limit) then full = 1 end
  end
end

local records, bytes, complete, after = {}, 0, 1, math.max(cursor, epoch)
while after < clock do
  if #records >= BATCH_RECORDS or bytes >= BATCH_BYTES then
    complete = 0
    break
  end
  local page = redis.call('XRANGE', LOG, text(after + 1), '+', 'COUNT', PAGE)
  for _, record in ipairs(page) do
    local fields = record[2]
    after = tonumber(string.sub(record[1], 1, -3))
    bytes = bytes + #fields[2]
    records[#records + 1] = { after, fields[2], fields[4], fields[6], fields[8], fields[10] == '1' and 1 or 0 }
  end
  if #page < PAGE then break end
end

local bypass = state[5] == '1' and 1 or 0
return { epoch, clock, now, records, complete, spill_until, lost_until > now and 1 or 0,
  window_to_wait(largest), bypass, members, full }
