-- KEYS: the state, and a key that never exists. ARGV[1]: 1 or 0.

-- The switch must work on a full server too; see log.lua.
redis.call('DEL', KEYS[2])
return redis.call('HSET', KEYS[1], 'bypass', ARGV[1])
