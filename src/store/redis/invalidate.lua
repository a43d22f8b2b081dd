-- KEYS[6..]: the tags. ARGV[6..8]: the tags as lines, settle, source. Returns the largest window.

append(KEYS, 6, ARGV[6], tonumber(ARGV[7]), ARGV[8])
return whole(state[4]) or 0
