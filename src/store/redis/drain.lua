-- KEYS: the poller, the lease, the catalog, and a key that never exists. ARGV: the replica's id, how long it can poll,
-- how long its lease lasts, how long the catalog is kept, the catalog to record, which may be empty, and its server's
-- generation and name. Returns whether it polls, whether any replica does, the fleet's lease with its generation and
-- server, and the recorded catalog.

local POLLER, LEASE, CATALOG = KEYS[1], KEYS[2], KEYS[3]
local id, polls_for, lease, keep, catalog = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4], ARGV[5]
local generation = tonumber(ARGV[6])

-- This must work on a full server too; see log.lua.
redis.call('DEL', KEYS[4])

local held_generation, held_server = string.match(redis.call('GET', LEASE) or '0 ', '^(%d+) (.*)$')
held_generation = tonumber(held_generation) or 0
-- A replica on an old primary has no say while another holds the lease on a newer one.
local is_current = generation >= held_generation

local poller = redis.call('GET', POLLER)
local is_poller = is_current and polls_for > 0 and (not poller or poller == id)
if is_poller then
  redis.call('SET', POLLER, id, 'PX', ARGV[2])
elseif poller == id then
  redis.call('DEL', POLLER)
end

local held_for = math.max(redis.call('PTTL', LEASE), 0)
if is_current and lease > (generation > held_generation and 0 or held_for) then
  redis.call('SET', LEASE, ARGV[6] .. ' ' .. ARGV[7], 'PX', ARGV[3])
end

if is_current and catalog ~= '' then redis.call('SET', CATALOG, catalog) end
redis.call('PEXPIRE', CATALOG, keep)
local has_poller = redis.call('EXISTS', POLLER)
return { is_poller and 1 or 0, has_poller, held_for, held_generation, held_server or '', redis.call('GET', CATALOG) }
