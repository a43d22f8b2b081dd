-- KEYS[4..5]: the entry's primary and secondary key. KEYS[6..]: its tags. ARGV[5..10]: the stamp, the tags
-- as JSON, the time to live, the value, which is empty when the tags are only to be checked, the variant,
-- and what selects it. Returns 1, or 0 for a refusal.

local PRIMARY, SECONDARY, FIRST_TAG = KEYS[4], KEYS[5], 6
local stamp, tags, ttl, value = whole(ARGV[5]), decode_tags(ARGV[6]), whole(ARGV[7]), ARGV[8]
local variant, vary = ARGV[9], ARGV[10]
local PAGE, MAX_RECORDS, MAX_BYTES = 16, 256, 256 * 1024

if not (stamp and tags and #tags == #KEYS - FIRST_TAG + 1 and ttl and ttl > 0 and whole(max_ttl)) then
  return redis.error_reply('ERR malformed arguments')
end
if not trusted then return 0 end

-- Whether the log from the stamp to the clock has no gap and names none of the tags.
local function can_advance()
  if clock - stamp > MAX_RECORDS then return false end
  local ours, at, bytes = {}, stamp, 0
  for _, tag in ipairs(tags) do ours[tag] = true end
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
local versions, version, newest = versions_of(KEYS, FIRST_TAG), text(clock), 0
for index = FIRST_TAG, #KEYS do
  -- A lost tag comes back at the clock, so that it cannot revive an older entry.
  if not versions[index] then redis.call('SET', KEYS[index], version, 'PX', max_ttl) end
  newest = math.max(newest, versions[index] or clock)
end
if stamp < epoch or stamp > clock or (newest > stamp and not can_advance()) then return 0 end

if value ~= '' then
  local first = redis.call('HMGET', PRIMARY, 'vary', 'variant')
  local entry = first[1] == vary and first[2] ~= variant and SECONDARY or PRIMARY
  redis.call('HSET', entry, 'clock', version, 'tags', ARGV[6], 'value', value, 'epoch', state[1],
    'vary', vary, 'variant', variant)
  redis.call('PEXPIRE', entry, text(math.min(ttl, tonumber(max_ttl))))
  if entry ~= SECONDARY then redis.call('DEL', SECONDARY) end
end
for index = FIRST_TAG, #KEYS do
  if versions[index] then redis.call('PEXPIRE', KEYS[index], max_ttl) end
end
return 1
