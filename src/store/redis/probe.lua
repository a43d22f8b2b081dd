-- Tries each command that the other scripts use. Returns 1 if INFO is allowed.
-- KEYS: two keys that never exist, which a Cluster refuses without a hash tag.

if redis.replicate_commands then redis.replicate_commands() end

local KEY = KEYS[1]
for _, command in ipairs({
  { 'DEL', KEY }, { 'TIME' }, { 'MGET', KEY }, { 'GET', KEY }, { 'EXISTS', KEY },
  { 'SET', KEY, 1, 'PX', 1000 }, { 'PEXPIRE', KEY, 1000 }, { 'PTTL', KEY }, { 'DEL', KEY },
  { 'HSET', KEY, 'a', 1 }, { 'HGET', KEY, 'a' }, { 'HMGET', KEY, 'a' }, { 'HGETALL', KEY },
  { 'HDEL', KEY, 'a' },
  { 'ZADD', KEY, 1, 'a' }, { 'ZSCORE', KEY, 'a' }, { 'ZCARD', KEY }, { 'ZSCAN', KEY, 0 },
  { 'ZREMRANGEBYSCORE', KEY, 0, 0 }, { 'ZPOPMIN', KEY },
  { 'XADD', KEY, '1-0', 'a', 1 }, { 'XRANGE', KEY, '-', '+' }, { 'XDEL', KEY, '1-0' }, { 'DEL', KEY },
}) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    redis.pcall('DEL', KEY)
    return redis.error_reply(reply.err .. ' (a script could not run ' .. command[1] .. ')')
  end
end

local info = redis.pcall('INFO', 'replication')
return type(info) == 'string' and string.find(info, 'master_replid:', 1, true) and 1 or 0
