-- Follows server.lua: reads the clock and the epoch, and decides whether they can be trusted.

if redis.replicate_commands then redis.replicate_commands() end

local caller_epoch, cursor, max_ttl = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]

-- tostring would round a 16-digit clock.
local function text(number) return string.format('%.0f', number) end

local function whole(value)
  local number = type(value) == 'string' and tonumber(value)
  if number and number >= 0 and number < 2 ^ 53 and number == math.floor(number) then return number end
end

local clock = whole(redis.pcall('GET', CLOCK))
local state = redis.call('HMGET', STATE, 'epoch', 'server', 'logged', 'window', 'bypass', 'lost_until', 'wary_until',
  'spill_until', 'roster')
local epoch, logged = whole(state[1]), whole(state[3]) or 0

-- Each of these shows that the server may have forgotten an acknowledged invalidation.
local trusted = clock and epoch and detection ~= 'reconnected'
  and (detection ~= 'info' or state[2] == server)
  and clock >= cursor and clock >= logged
  and (epoch == caller_epoch or epoch > cursor)

-- The versions of the tags in keys[first..], with nil for one that is missing or unreadable.
local function versions_of(keys, first)
  local versions = {}
  for from = first, #keys, 1000 do
    local values = redis.call('MGET', unpack(keys, from, math.min(from + 999, #keys)))
    for offset, value in ipairs(values) do versions[from + offset - 1] = whole(value) end
  end
  return versions
end

local function decode_tags(json)
  if type(json) ~= 'string' or string.sub(json, 1, 1) ~= '[' then return nil end
  local ok, tags = pcall(cjson.decode, json)
  if not ok then return nil end
  for _, tag in ipairs(tags) do
    if type(tag) ~= 'string' then return nil end
  end
  return tags
end

