-- KEYS[6..7]: the registry, and what replicas say about themselves.
-- ARGV[7..12]: the replica's id and window, whether this is a heartbeat, the memory budget, what it says about
-- itself, which starts with its window's serial number, and with a heartbeat its tag rules.

local REGISTRY, ABOUT = KEYS[6], KEYS[7]
local id, window, heartbeat, budget, about = ARGV[7], ARGV[8], ARGV[9] == '1', tonumber(ARGV[10]), ARGV[11]
local SILENCE, PAGE, BATCH_RECORDS, BATCH_BYTES = 5000, 16, 1000, 256 * 1024

local function serial(description) return tonumber(string.match(description or '', '^%d+')) or 0 end

local roster = whole(state[9]) or 0
local function change_roster()
  roster = math.max(roster + 1, now)
  redis.call('HSET', STATE, 'roster', text(roster))
end

local function register()
  local known = redis.call('HGET', ABOUT, id)
  if serial(known) > serial(about) then return end
  local was_lost = cursor > 0 or redis.call('EXISTS', REGISTRY) == 0
  local is_new = redis.call('HSET', REGISTRY, id, text(now) .. ' ' .. window) == 1
  if is_new and was_lost then lose_registry() end
  if known ~= about then redis.call('HSET', ABOUT, id, about) end
  if is_new then change_roster() end
end

-- The state lists the digests of the sets of tag rules, and has each set in a field of its own.
local listed = state[11] or ''
local function update_rules(in_use)
  local own, kept = rules_in(about), {}
  for digest in string.gmatch(listed, '%x+') do
    -- A replica that starts is shown the sets of those that have left, whose entries may still be here.
    if in_use[digest] or cursor == 0 then kept[#kept + 1] = digest else redis.call('HDEL', STATE, 'rules:' .. digest) end
  end
  if ARGV[12] ~= '' and not string.find(table.concat(kept, ' '), own, 1, true) then
    kept[#kept + 1] = own
    redis.call('HSET', STATE, 'rules:' .. own, ARGV[12])
  end
  if table.concat(kept, ' ') ~= listed then
    listed = table.concat(kept, ' ')
    redis.call('HSET', STATE, 'rules', listed)
    change_roster()
  end
end

local largest, registered, described, full = whole(state[4]), {}, {}, 0
-- A server that was rolled back may have an earlier window.
local is_registered = string.match(redis.call('HGET', REGISTRY, id) or '', ' (%d+)$') == window
if heartbeat or not trusted or not largest or not is_registered then
  register()
  local is_alive, struck_off = {}, false
  registered, described, largest = redis.call('HGETALL', REGISTRY), redis.call('HGETALL', ABOUT), 0
  for index = 1, #registered, 2 do
    local seen, its_window = string.match(registered[index + 1], '^(%d+) (%d+)$')
    local silent_for = seen and now - seen
    if seen and silent_for <= SILENCE then
      -- After the wall clock was set back, a replica that has died would not seem silent for that long.
      if silent_for < 0 then redis.call('HSET', REGISTRY, registered[index], text(now) .. ' ' .. its_window) end
      largest = math.max(largest, tonumber(its_window))
      is_alive[registered[index]] = true
    else
      redis.call('HDEL', REGISTRY, registered[index])
      registered[index + 1], struck_off = '', true
    end
  end
  local rules_in_use = {}
  for index = 1, #described, 2 do
    if is_alive[described[index]] then
      rules_in_use[rules_in(described[index + 1]) or ''] = true
    else
      redis.call('HDEL', ABOUT, described[index])
    end
  end
  update_rules(rules_in_use)
  redis.call('HSET', STATE, 'window', text(largest))
  -- A silent replica may have taken invalidations with it.
  if struck_off then append({ EVERYTHING }, 1, 'all entries\n', default_settle, 'strike-off', 0) end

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

local rules = {}
if string.find(listed, ' ', 1, true) then
  for digest in string.gmatch(listed, '%x+') do rules[#rules + 1] = redis.call('HGET', STATE, 'rules:' .. digest) or nil end
end

local bypass = state[5] == '1' and 1 or 0
return { epoch, clock, now, records, complete, spill_until, lost_until > now and 1 or 0,
  window_to_wait(largest), bypass, rules, roster, summary(), table.concat(registered, '\n'),
  table.concat(described, '\n'), full }
