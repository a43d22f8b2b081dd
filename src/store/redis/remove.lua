-- KEYS: an entry's primary and secondary key. ARGV[1]: its variant. The primary key may hold another, which stays.

if redis.call('HGET', KEYS[1], 'variant') == ARGV[1] then redis.call('DEL', KEYS[1]) end
if KEYS[2] ~= KEYS[1] then redis.call('DEL', KEYS[2]) end
