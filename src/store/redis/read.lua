-- KEYS[4..5]: the entry's primary and secondary key. ARGV[5..6]: what tag keys start with, and the
-- variant, which is empty for any. Returns the tags, the value and its time to live.

local ENTRY, variant = KEYS[4], ARGV[6]
if variant ~= '' and redis.pcall('HGET', ENTRY, 'variant') ~= variant then ENTRY = KEYS[5] end
local entry = redis.pcall('HMGET', ENTRY, 'clock', 'tags', 'value', 'epoch')
if not entry.err and not (entry[1] or entry[2] or entry[3]) then return nil end

local function is_valid()
  local stamp, tags = whole(entry[1]), decode_tags(entry[2])
  if not (trusted and stamp and tags and entry[3]) or stamp > clock or whole(entry[4]) ~= epoch then
    return false
  end
  for index, tag in ipairs(tags) do tags[index] = ARGV[5] .. tag end
  local versions = versions_of(tags, 1)
  for index = 1, #tags do
    if not versions[index] or versions[index] > stamp then return false end
  end
  return true
end

if is_valid() then return { entry[2], entry[3], redis.call('PTTL', ENTRY) } end
redis.call('DEL', ENTRY)
return nil
