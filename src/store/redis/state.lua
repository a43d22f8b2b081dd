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
  'spill_until', 'roster', 'wildcard', 'rules')
local epoch, logged = whole(state[1]), whole(state[3]) or 0

-- Each of these shows that the server may have forgotten an acknowledged invalidation.
local trusted = clock and epoch and detection ~= 'reconnected'
  and (detection ~= 'info' or state[2] == server)
  and clock >= cursor and clock >= logged
  and (epoch == caller_epoch or epoch > cursor)

