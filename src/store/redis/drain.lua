-- KEYS: the poller, the vouch, the catalog, and a key that never exists. ARGV: the replica's id, how long it
-- can poll and vouch, how long the catalog is kept, and the catalog to record, which may be empty.
-- Returns whether this replica polls, how long the outbox is vouched for, and the recorded catalog.

local POLLER, VOUCH, CATALOG = KEYS[1], KEYS[2], KEYS[3]
local id, polls_for, vouches_for, keep, catalog = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4], ARGV[5]

-- This must work on a full server too; see log.lua.
redis.call('DEL', KEYS[4])

local poller = redis.call('GET', POLLER)
local is_poller = polls_for > 0 and (not poller or poller == id)
if is_poller then
  redis.call('SET', POLLER, id, 'PX', ARGV[2])
elseif poller == id then
  redis.call('DEL', POLLER)
end

local vouched_for = math.max(redis.call('PTTL', VOUCH), 0)
if vouches_for > vouched_for then redis.call('SET', VOUCH, id, 'PX', ARGV[3]) end

if catalog ~= '' then redis.call('SET', CATALOG, catalog) end
redis.call('PEXPIRE', CATALOG, keep)
return { is_poller and 1 or 0, vouched_for, redis.call('GET', CATALOG) }
