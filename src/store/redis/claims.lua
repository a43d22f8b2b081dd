-- A claim holds its holder's token, or this.
local GIVEN_UP, GIVEN_UP_FOR = 'given-up', 1000

local function update_claim(key, token, update, lifetime)
  if redis.call('GET', key) ~= token then return end
  if update == 'renew' then return redis.call('PEXPIRE', key, lifetime) end
  redis.call('DEL', key)
  if update == 'give-up' then redis.call('SET', key, GIVEN_UP, 'PX', GIVEN_UP_FOR) end
end

