-- KEYS[6..]: the tags. ARGV[6..9]: the tags as lines, settle, source, and whether it is soft.
-- Returns how long to wait.

append(KEYS, 6, ARGV[6], tonumber(ARGV[7]), ARGV[8], ARGV[9])
return window_to_wait(whole(state[4]))
