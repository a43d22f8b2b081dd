-- Opens every script that trusts or doubts the store: finds out which server this is.
-- KEYS: clock, state, log. ARGV: the caller's epoch and cursor, max_ttl, and how to spot a new server.

local CLOCK, STATE, LOG, detection = KEYS[1], KEYS[2], KEYS[3], ARGV[4]

local server, replication = '', ''
if detection == 'info' then
  replication = redis.call('INFO', 'replication')
  local _, at = string.find(replication, 'master_replid:', 1, true)
  if at then server = string.sub(replication, at + 1, at + 40) end
end
-- Redis 6.2 lets scripts write on a primary that min-replicas-to-write has fenced.
local is_fenced = string.find(replication, 'min_slaves_good_slaves:0', 1, true)

