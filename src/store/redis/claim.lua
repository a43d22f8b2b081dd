-- KEYS[1]: a claim. ARGV: the caller's token, the update, and a claim's lifetime.

update_claim(KEYS[1], ARGV[1], ARGV[2], ARGV[3])
