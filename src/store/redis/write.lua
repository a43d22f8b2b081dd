-- KEYS[4..6]: the entry's primary and secondary key, and a claim. KEYS[7..]: its tags. ARGV[5..12]: the stamp, the
-- tags as JSON, the time to live, the value, which is empty when the tags are only to be checked, the variant, what
-- selects it, how much of that time it is stale, and the claim's token, if any. Returns 1, or 0 for a refusal.

local PRIMARY, SECONDARY, CLAIM, FIRST_TAG = KEYS[4], KEYS[5], KEYS[6], 7
local stamp, ttl, value = whole(ARGV[5]), whole(ARGV[7]), ARGV[8]
local variant, vary, stale_for, token = ARGV[9], ARGV[10], whole(ARGV[11]), ARGV[12]
local PAGE, MAX_RECORDS, MAX_BYTES = 16, 256, 256 * 1024

if not (stamp and ttl and ttl > 0 and stale_for and whole(max_ttl)) then
  return redis.error_reply('ERR malformed arguments')
end

local function finish(verdict)
  -- An entry that is stale from the start is of no use to those who wait.
  if token ~= '' then update_claim(CLAIM, token, ttl > stale_for and 'release' or 'give-up') end
  return verdict
end
if not trusted then return finish(0) end

-- The tags' versions, with nil for one that is missing or unreadable.
local function read_versions()
  local versions = {}
  for from = FIRST_TAG, #KEYS, 1000 do
    local values = redis.call('MGET', unpack(KEYS, from, math.min(from + 999, #KEYS)))
    for offset, version in ipairs(values) do versions[from + offset - 1] = whole(version) end
  end
  return versions
end

-- Whether the log from the stamp to the clock has no gap and names none of the tags.
local function can_advance()
  if clock - stamp > MAX_RECORDS then return false end
  local ours, at, bytes = {}, stamp, 0
  for _, tag in ipairs(cjson.decode(ARGV[6])) do ours[tag] = true end
  while at < clock do
    local page = redis.call('XRANGE', LOG, text(at + 1), '+', 'COUNT', PAGE)
    if #page == 0 then return false end
    for _, record in ipairs(page) do
      local lines = record[2][2]
      at, bytes = at + 1, bytes + #lines
      if record[1] ~= text(at) .. '-0' or bytes > MAX_BYTES then return false end
      for tag in string.gmatch(lines, '[^\n]+') do
        if ours[tag] then return false end
      end
    end
  end
  return true
end

-- The first write below always needs memory, so that a full server refuses the whole script.
local versions, version, newest = read_versions(), text(clock), 0
-- A wildcard has no key, and only a replica's ledger can tell what it matches.
if (whole(state[10]) or 0) > stamp then return finish(0) end
for index = FIRST_TAG, #KEYS do
  -- A lost tag comes back at the clock, so that it cannot revive an older entry.
  if not versions[index] then redis.call('SET', KEYS[index], version, 'PX', max_ttl) end
  newest = math.max(newest, versions[index] or clock)
end
if stamp < epoch or stamp > clock or (newest > stamp and not can_advance()) then return finish(0) end

if value ~= '' then
  local first = redis.call('HMGET', PRIMARY, 'vary', 'variant')
  local entry = first[1] == vary and first[2] ~= variant and SECONDARY or PRIMARY
  redis.call('HSET', entry, 'clock', version, 'tags', ARGV[6], 'value', value, 'epoch', state[1],
    'vary', vary, 'variant', variant, 'stale_for', text(stale_for))
  redis.call('PEXPIRE', entry, text(math.min(ttl, tonumber(max_ttl))))
  if entry ~= SECONDARY then redis.call('DEL', SECONDARY) end
end
for index = FIRST_TAG, #KEYS do
  if versions[index] then redis.call('PEXPIRE', KEYS[index], max_ttl) end
end
return finish(1)
