-- KEYS[6..]: the tags. ARGV[6..8]: the tags as lines, settle, source. Returns how long to wait.

append(KEYS, 6, ARGV[6], tonumber(ARGV[7]), ARGV[8])
return window_to_wait(whole(state[4]))
