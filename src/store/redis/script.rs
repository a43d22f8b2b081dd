//! The Lua scripts, and a call to one.

use std::sync::LazyLock;

use redis::{Cmd, ToRedisArgs};

pub struct Script {
    /// The `operation` label of its errors.
    pub name: &'static str,
    source: &'static str,
    hash: String,
}

macro_rules! script {
    ($constant:ident, $name:literal, $($file:literal),+) => {
        pub static $constant: LazyLock<Script> = LazyLock::new(|| {
            let source = concat!($(include_str!($file)),+);
            Script { name: $name, source, hash: redis::Script::new(source).get_hash().to_owned() }
        });
    };
}

script!(PROBE, "probe", "probe.lua");
script!(SYNC, "sync", "server.lua", "unchanged.lua", "state.lua", "log.lua", "sync.lua");
script!(INVALIDATE, "invalidate", "server.lua", "state.lua", "log.lua", "invalidate.lua");
script!(BYPASS, "bypass", "bypass.lua");
script!(PERSISTED, "persisted", "persisted.lua");
script!(DRAIN, "drain", "drain.lua");
script!(READ, "read", "server.lua", "state.lua", "claims.lua", "read.lua");
script!(WRITE, "write", "server.lua", "state.lua", "claims.lua", "write.lua");
script!(REMOVE, "drop", "remove.lua");
script!(CLAIM, "claim", "claims.lua", "claim.lua");

impl Script {
    pub fn call(&self, key_count: usize, keys: impl ToRedisArgs, arguments: impl ToRedisArgs) -> Cmd {
        let mut command = Cmd::with_capacity(key_count + 16, 1024);
        command.arg("EVALSHA").arg(&self.hash).arg(key_count).arg(keys).arg(arguments);
        command
    }

    /// The same call with the script's text. Unlike `SCRIPT LOAD`, it needs only one node of a Cluster.
    pub fn with_source(&self, call: &Cmd) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.source);
        for argument in call.args_iter().skip(2) {
            if let redis::Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}
