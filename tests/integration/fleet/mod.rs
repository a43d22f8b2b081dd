//! Several replicas on one Redis, through faults and upgrades.

mod claims;
mod contract;
mod distance;
mod faults;
mod formats;
mod full_log;
mod hand_over;
mod outages;
mod redis_setups;
mod replicas;
mod rollouts;
mod upgrade;
mod wall_clock;
