//! No command waits for ever on an admin API that hangs.

use crate::support::Origin;
use crate::support::proxy::command;

#[tokio::test]
async fn each_command_gives_up_after_its_timeout() {
    let hung = Origin::with(&[]).await;
    hung.hold();
    let address = hung.address.to_string();
    for call in [&["invalidate", "a"][..], &["bypass", "on"], &["explain", "http://api.test/"]] {
        let output = command(&[call, &["--admin", &address, "--timeout", "200ms"]].concat(), &[]).await;
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{complaint}");
        assert!(complaint.contains(&format!("{address} did not answer within 200ms")), "{complaint}");
    }
}
