//! Made-up users and groups. Programs look up their own, and must learn nothing of the host's.

use std::path::Path;

use nix::unistd::{getgid, getuid};

use crate::view::tree::FileTree;

pub(crate) fn show(tree: &mut FileTree) {
    tree.add_users(Path::new("/etc/passwd"));
    tree.add_text(Path::new("/etc/group"), format!("touba:x:{}:\nroot:x:0:\n", getgid()));
}

/// The text of `/etc/passwd`, for a handler with this `HOME`. The caller comes first, so that it is found under its
/// number even if that is root's.
pub fn users_file(home: &Path) -> Vec<u8> {
    let mut home = home.as_os_str().as_encoded_bytes();
    // The format cannot hold these.
    if home.contains(&b':') || home.contains(&b'\n') {
        home = b"/";
    }
    let start = format!("touba:x:{}:{}::", getuid(), getgid());
    [start.as_bytes(), home, b":/bin/sh\nroot:x:0:0::/root:/bin/sh\n"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_home_can_add_a_field_or_an_account() {
        for (home, listed) in [("/a b", "/a b"), ("/a:b", "/"), ("/a\nb", "/")] {
            let text = String::from_utf8(users_file(home.as_ref())).unwrap();
            assert_eq!((text.lines().count(), text.split(':').nth(5)), (2, Some(listed)));
        }
    }
}
