-- KEYS[1]: the persisted GraphQL queries, by when they were last used. ARGV: the time, how many are to be added, those,
-- and the ones to look for. Returns 1 if it has all of the latter.

local QUERIES, now, last_added = KEYS[1], ARGV[1], 2 + tonumber(ARGV[2])
local MAX_QUERIES = 32768

local has_all = 1
for index = 3, #ARGV do
  if index <= last_added or redis.call('ZSCORE', QUERIES, ARGV[index]) then
    -- A full server refuses.
    redis.pcall('ZADD', QUERIES, now, ARGV[index])
  else
    has_all = 0
  end
end
local excess = redis.call('ZCARD', QUERIES) - MAX_QUERIES
if excess > 0 then redis.call('ZPOPMIN', QUERIES, excess) end
return has_all
